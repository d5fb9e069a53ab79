name: twinspark

x-checked: &checked
  interval: 10s
  timeout: 10s
  retries: 30

services:
  kafka:
    image: apache/kafka:4.1.0
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@kafka:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_LISTENERS: INSIDE://:19092,HOST://:9092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka:19092,HOST://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,HOST:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_LOG_RETENTION_MS: -1
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
    healthcheck:
      <<: *checked
      test: ["CMD", "/opt/kafka/bin/kafka-topics.sh", "--bootstrap-server", "kafka:19092", "--list"]

  registry:
    image: confluentinc/cp-schema-registry:7.9.1
    ports: ["127.0.0.1:8081:8081"]
    depends_on:
      kafka: {condition: service_healthy}
    environment:
      SCHEMA_REGISTRY_HOST_NAME: registry
      SCHEMA_REGISTRY_LISTENERS: http://0.0.0.0:8081
      SCHEMA_REGISTRY_KAFKASTORE_BOOTSTRAP_SERVERS: kafka:19092
    healthcheck:
      <<: *checked
      test: ["CMD", "bash", "-c", "exec 3<>/dev/tcp/127.0.0.1/8081"]

  cassandra:
    image: cassandra:5.0
    ports: ["127.0.0.1:9042:9042"]
    volumes: ["cassandra:/var/lib/cassandra"]
    environment:
      MAX_HEAP_SIZE: 1G
      HEAP_NEWSIZE: 256M
    healthcheck:
      <<: *checked
      test: ["CMD", "cqlsh", "-e", "DESCRIBE KEYSPACES"]

  postgres:
    image: postgres:17
    ports: ["127.0.0.1:5432:5432"]
    volumes: ["postgres:/var/lib/postgresql/data"]
    environment:
      POSTGRES_USER: twinspark
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD to a password of your choice}
    healthcheck:
      <<: *checked
      test: ["CMD", "pg_isready", "--host", "127.0.0.1", "--username", "twinspark"]

  # Runs one command and ends: docker compose run --rm app sql "SHOW TABLES"
  app:
    profiles: [app]
    build:
      context: ..
      dockerfile: docker/Dockerfile
    volumes: ["app:/data"]
    stop_grace_period: 30s
    depends_on:
      registry: {condition: service_healthy}
      cassandra: {condition: service_healthy}
      postgres: {condition: service_healthy}
    environment:
      TWINSPARK_KAFKA: kafka:19092
      TWINSPARK_REGISTRY: http://registry:8081
      TWINSPARK_CASSANDRA: cassandra:9042
      TWINSPARK_JDBC: jdbc:postgresql://postgres:5432/twinspark?user=twinspark
      TWINSPARK_JDBC_PASSWORD: ${POSTGRES_PASSWORD}

volumes:
  app:
  cassandra:
  kafka:
  postgres:
