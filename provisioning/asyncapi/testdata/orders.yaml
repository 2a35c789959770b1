asyncapi: 3.0.0
info:
  title: orders
  version: unversioned
channels:
  orders._odd_:
    address: null
    description: The subject orders.{odd}#
    messages:
      unknown:
        title: chan int
        description: 'Its schema is not known: a chan int has no form in a message.'
        contentType: application/json
  orders.all:
    address: orders.{rest}
    description: The subject orders.>
    parameters:
      rest:
        description: One or more tokens.
    messages:
      payload-raw-read:
        title: '[]byte'
        contentType: application/octet-stream
        payload:
          $ref: '#/components/schemas/payload-raw-read'
  orders.any.placed:
    address: orders.{token2}.placed
    description: The subject orders.*.placed
    parameters:
      token2:
        description: Any one token.
    messages:
      asyncapi_test.Order-written:
        title: asyncapi_test.Order
        contentType: application/json
        payload:
          $ref: '#/components/schemas/asyncapi_test.Order-written'
  orders__microservice.cmd.check:
    address: orders__microservice.cmd.check
    description: The subject orders__microservice.cmd.check
    messages:
      asyncapi_test.Line-read:
        title: asyncapi_test.Line
        contentType: application/json
        payload:
          $ref: '#/components/schemas/asyncapi_test.Line-read'
  orders__microservice.cmd.check.reply:
    address: null
    description: The caller's inbox, for replies to orders__microservice.cmd.check
    messages:
      bool-written:
        title: bool
        contentType: application/json
        payload:
          $ref: '#/components/schemas/bool-written'
  payments__microservice.cmd.charge:
    address: payments__microservice.cmd.charge
    description: The subject payments__microservice.cmd.charge
    messages:
      asyncapi_test.Order-written:
        title: asyncapi_test.Order
        contentType: application/json
        payload:
          $ref: '#/components/schemas/asyncapi_test.Order-written'
  payments__microservice.cmd.charge.reply:
    address: null
    description: The caller's inbox, for replies to payments__microservice.cmd.charge
    messages:
      asyncapi_test.Line-read:
        title: asyncapi_test.Line
        contentType: application/json
        payload:
          $ref: '#/components/schemas/asyncapi_test.Line-read'
operations:
  audit.orders.all:
    action: receive
    summary: Handles the topic in subscription audit.
    channel:
      $ref: '#/channels/orders.all'
    messages:
      - $ref: '#/channels/orders.all/messages/payload-raw-read'
  command.check:
    action: receive
    summary: Handles the command in subscription command.
    channel:
      $ref: '#/channels/orders__microservice.cmd.check'
    messages:
      - $ref: '#/channels/orders__microservice.cmd.check/messages/asyncapi_test.Line-read'
    reply:
      channel:
        $ref: '#/channels/orders__microservice.cmd.check.reply'
      messages:
        - $ref: '#/channels/orders__microservice.cmd.check.reply/messages/bool-written'
    bindings:
      nats:
        queue: orders__microservice_cmd_queue
  send.orders._odd_:
    action: send
    summary: Publishes the topic.
    channel:
      $ref: '#/channels/orders._odd_'
    messages:
      - $ref: '#/channels/orders._odd_/messages/unknown'
  send.orders.any.placed:
    action: send
    summary: Publishes the topic.
    channel:
      $ref: '#/channels/orders.any.placed'
    messages:
      - $ref: '#/channels/orders.any.placed/messages/asyncapi_test.Order-written'
  send.payments__microservice.cmd.charge:
    action: send
    summary: Sends the command to payments.
    channel:
      $ref: '#/channels/payments__microservice.cmd.charge'
    messages:
      - $ref: '#/channels/payments__microservice.cmd.charge/messages/asyncapi_test.Order-written'
    reply:
      channel:
        $ref: '#/channels/payments__microservice.cmd.charge.reply'
      messages:
        - $ref: '#/channels/payments__microservice.cmd.charge.reply/messages/asyncapi_test.Line-read'
components:
  schemas:
    asyncapi_test.Line-read:
      x-go-type: asyncapi_test.Line
      type: object
      properties:
        cents:
          type: integer
          format: int64
      required:
        - cents
    asyncapi_test.Order-written:
      x-go-type: asyncapi_test.Order
      type: object
      properties:
        at:
          x-go-type: time.Time
          type: string
          format: date-time
        lines:
          type:
            - array
            - "null"
          items:
            $ref: '#/components/schemas/asyncapi_test.Order-written.asyncapi_test.Line'
        replaces:
          anyOf:
            - $ref: '#/components/schemas/asyncapi_test.Order-written'
            - type: "null"
      required:
        - at
        - lines
    asyncapi_test.Order-written.asyncapi_test.Line:
      x-go-type: asyncapi_test.Line
      type: object
      properties:
        cents:
          type: integer
          format: int64
      required:
        - cents
    bool-written:
      type: boolean
    payload-raw-read: {}
