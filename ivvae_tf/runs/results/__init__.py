"""What a trained run says of its own images: scores, tables, figures and the report."""
