"""All that is known of the formats 1 and 2. Reading an old run writes nothing, so a read-only folder opens."""
