name: payments
servers: ["${NATS_URL:-nats://127.0.0.1:4222}"]

topics:
  erp: {stream: {name: ERP}} # another team's stream, which this service only reads

subscriptions:
  charge:
    concurrency: 8
    retry: [100ms]
    consumer: {max_deliver: 3}
