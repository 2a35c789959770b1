rule_files: [../alerts.yml]
tests:
  - name: a healthy service raises nothing
    interval: 1m
    input_series:
      - {series: 'jetstream_consumer_num_pending{job="j",stream="S",kind="event"}', values: 5000-50x60}
      - {series: 'jetstream_messages_processed_total{job="j",stream="S",kind="event"}', values: 0+50x60}
      - {series: 'jetstream_consumer_near_max_age{job="j",stream="S"}', values: 0x60}
      - {series: 'jetstream_messages_dead_letter_total{job="j",subject="a"}', values: 3x60}
      - {series: 'jetstream_dead_letters_blocked{job="j"}', values: 0x60}
      - {series: 'jetstream_loop_state{job="j",state="recovering"}', values: 0x28 1 0x30}
      - {series: 'jetstream_loop_state{job="j",state="catching-up"}', values: 0x20 1x10 0x28}
      - {series: 'jetstream_loop_state{job="j",state="probing"}', values: 0x29 1 0x29}
      - {series: 'jetstream_loop_state{job="j",state="paused"}', values: 0x20 1x10 0x28}
      - {series: 'jetstream_findings{job="j",code="retention",severity="warning"}', values: 1x60}
      - {series: 'jetstream_warning{job="j",cause="unseen"}', values: _x29 1 stale}
      - {series: 'jetstream_task_oldest_seconds{job="j",task="outbox"}', values: 0x26 0+60x3 240 0x29}
      - {series: 'jetstream_task_warning{job="j",task="outbox"}', values: 0x26 1x4 0x29}
      - {series: 'jetstream_task_parked{job="j",task="outbox"}', values: 0x60}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 30m, exp_samples: []}

  - name: each fault raises its alert
    interval: 1m
    input_series:
      - {series: 'jetstream_consumer_num_pending{job="j",stream="S",kind="event"}', values: 1000+50x60}
      - {series: 'jetstream_messages_processed_total{job="j",stream="S",kind="event"}', values: 7x60}
      - {series: 'jetstream_consumer_near_max_age{job="j",stream="S"}', values: 1x60}
      - {series: 'jetstream_messages_dead_letter_total{job="j",subject="a"}', values: 0x25 1x35}
      - {series: 'jetstream_dead_letters_blocked{job="j"}', values: 2x60}
      - {series: 'jetstream_loop_state{job="j",state="waiting"}', values: 1x60}
      - {series: 'jetstream_loop_state{job="j",kind="broadcast",state="probing"}', values: 1x60}
      - {series: 'jetstream_loop_state{job="j",kind="schedule",state="paused"}', values: 1x60}
      - {series: 'jetstream_loop_state{job="j",subscription="charge",state="awaiting"}', values: 1x60}
      - {series: 'jetstream_loop_state{job="j",kind="ordered",state="catching-up"}', values: 1x60}
      - {series: 'jetstream_findings{job="j",code="filter-uncovered",severity="error"}', values: 1x60}
      - {series: 'jetstream_warning{job="j",cause="stalled"}', values: 1x60}
      - {series: 'jetstream_warning{job="j",cause="nearly-full"}', values: 1x60}
      - {series: 'jetstream_warning{job="j",cause="max-age"}', values: 1x60}
      - {series: 'jetstream_warning{job="j",cause="unclaimed"}', values: 1x60}
      - {series: 'jetstream_task_oldest_seconds{job="j",task="stuck"}', values: 0+60x60}
      - {series: 'jetstream_task_warning{job="j",task="stuck"}', values: 1x60}
      - {series: 'jetstream_task_parked{job="j",task="parked"}', values: 1x60}
      - {series: 'jetstream_task_warning{job="j",task="parked"}', values: 1x60}
      - {series: 'jetstream_task_warning{job="j",task="unread"}', values: 1x60}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="JetbindLagGrowing"}', value: 1}
          - {labels: '{alertname="JetbindMessagesNearMaxAge"}', value: 1}
          - {labels: '{alertname="JetbindDeadLetters"}', value: 1}
          - {labels: '{alertname="JetbindDeadLettersBlocked"}', value: 1}
          - {labels: '{alertname="JetbindLoopStalled"}', value: 1}
          - {labels: '{alertname="JetbindOutage"}', value: 1}
          - {labels: '{alertname="JetbindLoopPaused"}', value: 1}
          - {labels: '{alertname="JetbindStreamAwaited"}', value: 1}
          - {labels: '{alertname="JetbindSlowCatchUp"}', value: 1}
          - {labels: '{alertname="JetbindHandlersStuck"}', value: 1}
          - {labels: '{alertname="JetbindWorkStuck"}', value: 1}
          - {labels: '{alertname="JetbindStreamNearLimit"}', value: 1}
          - {labels: '{alertname="JetbindWarning"}', value: 1}
          - {labels: '{alertname="JetbindOutboxStuck"}', value: 1}
          - {labels: '{alertname="JetbindOutboxParked"}', value: 1}
          - {labels: '{alertname="JetbindTaskWarning"}', value: 1}
          - {labels: '{alertname="JetbindDrift"}', value: 1}
