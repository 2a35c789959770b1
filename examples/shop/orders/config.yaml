name: orders
servers: ["${NATS_URL:-nats://127.0.0.1:4222}"]

topics:
  orders: {keep: 30d} # how far back a subscription can be replayed
