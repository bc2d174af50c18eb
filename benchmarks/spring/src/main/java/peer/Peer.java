package peer;

import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.SpringBootApplication;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Profile;
import org.springframework.kafka.annotation.KafkaListener;
import org.springframework.kafka.config.ContainerCustomizer;
import org.springframework.kafka.core.KafkaTemplate;
import org.springframework.kafka.listener.ConcurrentMessageListenerContainer;
import org.springframework.kafka.listener.DeadLetterPublishingRecoverer;
import org.springframework.kafka.listener.DefaultErrorHandler;
import org.springframework.kafka.support.KafkaHeaders;
import org.springframework.messaging.handler.annotation.Header;
import org.springframework.stereotype.Component;
import org.springframework.util.backoff.FixedBackOff;

/** Spring Kafka consumers of the topic named by the property "topic". A profile picks one. */
@SpringBootApplication
public class Peer {
    public static void main(String[] arguments) {
        SpringApplication.run(Peer.class, arguments);
    }

    /** Or a paused container would fail the rest of its last poll against the open breaker. */
    @Bean
    ContainerCustomizer<Object, Object, ConcurrentMessageListenerContainer<Object, Object>> pausing() {
        return container -> container.getContainerProperties().setPauseImmediate(true);
    }

    /** Sends every record to the DLT through the plain recoverer. */
    @Component
    @Profile("recoverer")
    static class Recoverer {
        @Bean
        DefaultErrorHandler errorHandler(KafkaTemplate<?, ?> template) {
            var recoverer = new DeadLetterPublishingRecoverer(template);
            return new DefaultErrorHandler(recoverer, new FixedBackOff(0, 0));
        }

        @KafkaListener(topics = "${topic}")
        void listen(ConsumerRecord<String, String> record) {
            throw new IllegalStateException("refused");
        }
    }

    /** Prints where each dead letter came from, by Spring's own header names and conversions. */
    @Component
    @Profile("origin")
    static class Origin {
        @KafkaListener(topics = "${topic}")
        void listen(
                String value,
                @Header(KafkaHeaders.DLT_ORIGINAL_TOPIC) String topic,
                @Header(KafkaHeaders.DLT_ORIGINAL_PARTITION) int partition,
                @Header(KafkaHeaders.DLT_ORIGINAL_OFFSET) long offset,
                @Header(KafkaHeaders.DLT_ORIGINAL_TIMESTAMP) long timestamp) {
            System.out.println(
                    "ORIGIN %s %d %d %d %s".formatted(topic, partition, offset, timestamp, value));
        }
    }
}
