name: payments
servers: ${NATS_URL:-127.0.0.1:4222}
subscriptions:
  charge: {retry: [1s], consumer: {max_deliver: 3}}
topics:
  erp: {stream: {name: ERP}}
