name: shipping
servers: ["nats://127.0.0.1:4222"]
