name: shipping
servers: ["${NATS_URL:-nats://127.0.0.1:4222}"]
