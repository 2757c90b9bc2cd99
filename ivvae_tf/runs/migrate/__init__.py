"""All that is known of earlier formats. Reading an old run writes nothing, so a read-only folder opens."""
