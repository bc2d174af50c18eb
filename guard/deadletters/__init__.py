"""Reading and redriving dead letters, with nothing but Kafka."""
