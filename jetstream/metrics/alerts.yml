# Prometheus rules for the metrics of this package. Every replica reports its
# consumers' lag, so those rules take the maximum over the instances.
# If you set Config.Prefix, replace the prefix of every metric's name below.
groups:
  - name: jetbind
    rules:
      - alert: JetbindLagGrowing
        expr: >-
          max by (job, connection, stream, consumer) (jetstream_consumer_num_pending) > 1000
          and max by (job, connection, stream, consumer) (deriv(jetstream_consumer_num_pending[10m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.stream }} is filled faster than it is consumed"}

      - alert: JetbindMessagesNearMaxAge
        expr: max by (job, connection, stream, consumer) (jetstream_consumer_near_max_age) == 1
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.stream }} is about to delete messages that nobody has handled"}

      - alert: JetbindDeadLetters
        expr: sum by (job, stream, subject, subscription) (increase(jetstream_messages_dead_letter_total[10m])) > 0
        labels: {severity: warning}
        annotations: {summary: "Messages on {{ $labels.subject }} have failed for good"}

      - alert: JetbindDeadLettersBlocked
        expr: sum by (job, connection) (jetstream_dead_letters_blocked) > 0
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "The DLQ of {{ $labels.job }} takes no dead letters"}

      - alert: JetbindLoopStalled
        expr: sum without (state) (jetstream_loop_state{state=~"recovering|waiting"}) > 0
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "The {{ or $labels.subscription $labels.kind }} loop of {{ $labels.instance }} does not consume"}

      # A loop that probes or is paused leaves its replica ready, so no probe shows it.
      - alert: JetbindOutage
        expr: max by (job, connection, kind, subscription) (jetstream_loop_state{state="probing"}) == 1
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "Every {{ or $labels.subscription $labels.kind }} handler call of {{ $labels.job }} fails"}

      - alert: JetbindLoopPaused
        expr: max by (job, connection, kind, subscription) (jetstream_loop_state{state="paused"}) == 1
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "The {{ or $labels.subscription $labels.kind }} loop of {{ $labels.job }} is still paused"}

      - alert: JetbindStreamAwaited
        expr: max by (job, connection, subscription) (jetstream_loop_state{state="awaiting"}) == 1
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "Subscription {{ $labels.subscription }} of {{ $labels.job }} still waits for its stream"}

      - alert: JetbindSlowCatchUp
        expr: jetstream_loop_state{state="catching-up"} == 1
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} is not ready, as it still replays its history"}

      - alert: JetbindHandlersStuck
        expr: >-
          max by (job, stream, kind, subscription) (jetstream_consumer_num_pending) > 0
          unless sum by (job, stream, kind, subscription) (increase(jetstream_messages_processed_total[10m])) > 0
        for: 10m
        labels: {severity: critical}
        annotations: {summary: "Messages wait in {{ $labels.stream }}, and no handler finishes"}

      - alert: JetbindWorkStuck
        expr: max by (job, connection, kind, stream, subscription, cause) (jetstream_warning{cause=~"stalled|overdue"}) == 1
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "The {{ or $labels.subscription $labels.kind }} messages of {{ $labels.job }} do not move: {{ $labels.cause }}"}

      - alert: JetbindStreamNearLimit
        expr: max by (job, connection, kind, stream, subscription, cause) (jetstream_warning{cause=~"nearly-full|subject-full"}) == 1
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "The {{ or $labels.stream $labels.kind }} stream of {{ $labels.job }} is about to refuse or delete messages"}

      # Every cause that has no rule of its own. The service's health has the text.
      - alert: JetbindWarning
        expr: >-
          max by (job, connection, kind, stream, subscription, cause)
          (jetstream_warning{cause!~"stalled|overdue|nearly-full|subject-full|max-age"}) == 1
        for: 2m
        labels: {severity: warning}
        annotations: {summary: "The {{ or $labels.stream $labels.kind }} stream of {{ $labels.job }} needs attention: {{ $labels.cause }}"}

      # An outbox is a task. Each replica reports all the service's rows.
      - alert: JetbindOutboxStuck
        expr: max by (job, task) (jetstream_task_oldest_seconds) > 300
        labels: {severity: critical}
        annotations: {summary: "A message has waited over 5 minutes in the {{ $labels.task }} of {{ $labels.job }}"}

      - alert: JetbindOutboxParked
        expr: max by (job, task) (jetstream_task_parked) > 0
        labels: {severity: warning}
        annotations: {summary: "The {{ $labels.task }} of {{ $labels.job }} has messages that cannot be published"}

      # Any other warning of a task, such as a table that cannot be read.
      - alert: JetbindTaskWarning
        expr: >-
          max by (job, task) (jetstream_task_warning) == 1
          unless max by (job, task) (jetstream_task_parked > 0 or jetstream_task_oldest_seconds > 300)
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "The {{ $labels.task }} of {{ $labels.job }} needs attention; its health says why"}

      - alert: JetbindDrift
        expr: max by (job, connection, code) (jetstream_findings{severity="error"} or jetstream_findings{code="config-drift"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "The infrastructure of {{ $labels.job }} no longer fits it: {{ $labels.code }}"}
