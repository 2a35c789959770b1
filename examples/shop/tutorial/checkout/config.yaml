name: checkout
servers: ${NATS_URL:-127.0.0.1:4222}
