"""The guard beside the alternatives, on one Apache Kafka."""
