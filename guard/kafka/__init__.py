"""All that talks to Kafka, and the engine that joins it to the scheduler."""
