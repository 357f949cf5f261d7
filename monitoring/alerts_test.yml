# promtool test rules monitoring/alerts_test.yml
# Each case has a server that must raise the alert and one that must not. Samples are a minute apart.
rule_files: [alerts.yml]
tests:
  - name: A server that stays down, but not one that restarts
    interval: 1m
    input_series:
      - series: 'up{job="cairn", instance="ill"}'
        values: 0x5
      - series: 'up{job="cairn", instance="well"}'
        values: 1 1 0 0 1 1
    alert_rule_test:
      - {alertname: CairnDown, eval_time: 1m}
      - alertname: CairnDown
        eval_time: 3m
        exp_alerts:
          - exp_labels: {job: cairn, instance: ill, severity: critical}
            exp_annotations:
              summary: ill does not answer, so engines compute every prompt in full

  - name: A recovery that does not end, but not a long one
    interval: 1m
    input_series:
      - series: 'cairn_ready{job="cairn", instance="ill"}'
        values: 0x20
      - series: 'cairn_ready{job="cairn", instance="well"}'
        values: 0x10 1x10
    alert_rule_test:
      - {alertname: CairnNotReady, eval_time: 10m}
      - alertname: CairnNotReady
        eval_time: 16m
        exp_alerts:
          - exp_labels: {job: cairn, instance: ill, severity: critical}
            exp_annotations:
              summary: ill runs but serves no clients; /readyz says why

  - name: Three restarts, but not one
    interval: 1m
    input_series:
      - series: 'process_start_time_seconds{job="cairn", instance="ill"}'
        values: 1 2 3 4
      - series: 'process_start_time_seconds{job="cairn", instance="well"}'
        values: 1 2 2 2
    alert_rule_test:
      - {alertname: CairnRestarting, eval_time: 2m}
      - alertname: CairnRestarting
        eval_time: 3m
        exp_alerts:
          - exp_labels: {job: cairn, instance: ill, severity: warning}
            exp_annotations:
              summary: ill has restarted 3 times in 30 minutes

  - name: A disk that goes on failing
    interval: 1m
    input_series:
      - series: 'cairn_disk_failing{job="cairn", instance="ill"}'
        values: 0 1 1
      - series: 'cairn_disk_failing{job="cairn", instance="well"}'
        values: 0 0 1
    alert_rule_test:
      - {alertname: CairnDiskFailing, eval_time: 1m}
      - alertname: CairnDiskFailing
        eval_time: 2m
        exp_alerts:
          - exp_labels: {job: cairn, instance: ill, severity: critical}
            exp_annotations:
              summary: The disk of ill fails, so nothing becomes durable

  - name: One drive that is gone, and one that stays full
    interval: 1m
    input_series:
      - series: 'cairn_drive_unavailable{job="cairn", instance="ill", drive="2"}'
        values: 0 0 1x20
      - series: 'cairn_drive_unavailable{job="cairn", instance="ill", drive="1"}'
        values: 0 0 1 0x20
      - series: 'cairn_drive_full{job="cairn", instance="ill", drive="0"}'
        values: 1x20
    alert_rule_test:
      - alertname: CairnDriveUnavailable
        eval_time: 3m
        exp_alerts:
          - exp_labels: {job: cairn, instance: ill, drive: "2", severity: critical}
            exp_annotations:
              summary: Drive 2 of ill is absent or has failed
      - {alertname: CairnDriveFull, eval_time: 14m}
      - alertname: CairnDriveFull
        eval_time: 16m
        exp_alerts:
          - exp_labels: {job: cairn, instance: ill, drive: "0", severity: warning}
            exp_annotations:
              summary: The file system on drive 0 of ill is full

  - name: New damage, but not old
    interval: 1m
    input_series:
      - series: 'cairn_damaged_objects_total{job="cairn", instance="ill"}'
        values: 0x20 1x5
      - series: 'cairn_damaged_objects_total{job="cairn", instance="well"}'
        values: 3x26
    alert_rule_test:
      - {alertname: CairnDamagedObjects, eval_time: 20m}
      - alertname: CairnDamagedObjects
        eval_time: 22m
        exp_alerts:
          - exp_labels: {job: cairn, instance: ill, severity: warning}
            exp_annotations:
              summary: ill has found damaged objects; check its drives

  - name: Damage that the recovery found
    interval: 1m
    input_series:
      - series: 'cairn_damaged_objects_total{job="cairn", instance="ill"}'
        values: 2x20
      - series: 'cairn_damaged_objects_total{job="cairn", instance="well"}'
        values: 0x20
    alert_rule_test:
      - {alertname: CairnDamagedObjects, eval_time: 20m}
      - alertname: CairnDamagedObjects
        eval_time: 1m
        exp_alerts:
          - exp_labels: {job: cairn, instance: ill, severity: warning}
            exp_annotations:
              summary: ill has found damaged objects; check its drives

  - name: A disk that misses a fifth of the objects, but not a few, nor those that are withheld
    interval: 1m
    input_series:
      - series: 'cairn_dropped_unwritten_total{job="cairn", instance="ill"}'
        values: 0+20x20
      - series: 'cairn_puts_total{job="cairn", instance="ill"}'
        values: 0+100x20
      - series: 'cairn_dropped_unwritten_total{job="cairn", instance="well"}'
        values: 0+51x20
      - series: 'cairn_dropped_withheld_total{job="cairn", instance="well"}'
        values: 0+50x20
      - series: 'cairn_dropped_withheld_total{job="cairn", instance="ill"}'
        values: 0+0x20
      - series: 'cairn_puts_total{job="cairn", instance="well"}'
        values: 0+100x20
    alert_rule_test:
      - {alertname: CairnDiskTooSlow, eval_time: 10m}
      - alertname: CairnDiskTooSlow
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: cairn, instance: ill, severity: warning}
            exp_annotations:
              summary: 20% of the objects on ill never reach the disk

  - name: Puts without room, but not those of present keys
    interval: 1m
    input_series:
      - series: 'cairn_puts_skipped_total{job="cairn", instance="ill", cause="full"}'
        values: 0+5x20
      - series: 'cairn_puts_skipped_total{job="cairn", instance="well", cause="present"}'
        values: 0+5x20
    alert_rule_test:
      - {alertname: CairnPutsRefused, eval_time: 10m}
      - alertname: CairnPutsRefused
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: cairn, instance: ill, severity: warning, cause: full}
            exp_annotations:
              summary: ill has no room for puts; check its disk's speed, --ram and the quotas

  - name: No hits, but not a fair rate
    interval: 1m
    input_series:
      - series: 'cairn_hit_tokens_total{job="cairn", instance="ill"}'
        values: 0+0x60
      - series: 'cairn_lookup_tokens_total{job="cairn", instance="ill"}'
        values: 0+1000x60
      - series: 'cairn_lookups_total{job="cairn", instance="ill"}'
        values: 0+60x60
      - series: 'cairn_hit_tokens_total{job="cairn", instance="well"}'
        values: 0+200x60
      - series: 'cairn_lookup_tokens_total{job="cairn", instance="well"}'
        values: 0+1000x60
      - series: 'cairn_lookups_total{job="cairn", instance="well"}'
        values: 0+60x60
    alert_rule_test:
      - {alertname: CairnNoHits, eval_time: 20m}
      - alertname: CairnNoHits
        eval_time: 40m
        exp_alerts:
          - exp_labels: {job: cairn, instance: ill, severity: warning}
            exp_annotations:
              summary: ill serves under 1% of the tokens asked for; run cairnctl misses

  - name: No hits, but not on a server that is hardly asked
    interval: 1m
    input_series:
      - series: 'cairn_hit_tokens_total{job="cairn", instance="ill"}'
        values: 0+0x60
      - series: 'cairn_lookup_tokens_total{job="cairn", instance="ill"}'
        values: 0+1000x60
      - series: 'cairn_lookups_total{job="cairn", instance="ill"}'
        values: 0+60x60
      - series: 'cairn_hit_tokens_total{job="cairn", instance="well"}'
        values: 0+0x60
      - series: 'cairn_lookup_tokens_total{job="cairn", instance="well"}'
        values: 0+1000x60
      - series: 'cairn_lookups_total{job="cairn", instance="well"}'
        values: 0+1x60
    alert_rule_test:
      - alertname: CairnNoHits
        eval_time: 40m
        exp_alerts:
          - exp_labels: {job: cairn, instance: ill, severity: warning}
            exp_annotations:
              summary: ill serves under 1% of the tokens asked for; run cairnctl misses

  - name: A tenth of the lookups slow, but not a thousandth
    interval: 1m
    input_series:
      - series: 'cairn_request_duration_seconds_bucket{job="cairn", instance="ill", op="lookup", le="0.05"}'
        values: 0+900x30
      - series: 'cairn_request_duration_seconds_bucket{job="cairn", instance="ill", op="lookup", le="0.1"}'
        values: 0+1000x30
      - series: 'cairn_request_duration_seconds_bucket{job="cairn", instance="ill", op="lookup", le="+Inf"}'
        values: 0+1000x30
      - series: 'cairn_request_duration_seconds_bucket{job="cairn", instance="well", op="lookup", le="0.05"}'
        values: 0+999x30
      - series: 'cairn_request_duration_seconds_bucket{job="cairn", instance="well", op="lookup", le="0.1"}'
        values: 0+1000x30
      - series: 'cairn_request_duration_seconds_bucket{job="cairn", instance="well", op="lookup", le="+Inf"}'
        values: 0+1000x30
    alert_rule_test:
      - {alertname: CairnSlowLookups, eval_time: 5m}
      - alertname: CairnSlowLookups
        eval_time: 15m
        exp_alerts:
          - exp_labels: {job: cairn, instance: ill, severity: warning, op: lookup}
            exp_annotations:
              summary: One lookup in a hundred on ill takes over 50 ms

  - name: Connections near the limit
    interval: 1m
    input_series:
      - series: 'cairn_connections{job="cairn", instance="ill"}'
        values: 95x10
      - series: 'cairn_connections_limit{job="cairn", instance="ill"}'
        values: 100x10
      - series: 'cairn_connections{job="cairn", instance="well"}'
        values: 80x10
      - series: 'cairn_connections_limit{job="cairn", instance="well"}'
        values: 100x10
    alert_rule_test:
      - {alertname: CairnConnectionsNearLimit, eval_time: 2m}
      - alertname: CairnConnectionsNearLimit
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: cairn, instance: ill, severity: warning}
            exp_annotations:
              summary: ill nears its limit on connections; raise --max-connections or ulimit -n

  - name: Wrong secrets that keep coming, but not one
    interval: 1m
    input_series:
      - series: 'cairn_connections_refused_total{job="cairn", instance="ill", cause="secret"}'
        values: 0+1x20
      - series: 'cairn_connections_refused_total{job="cairn", instance="well", cause="secret"}'
        values: 0 1x19
    alert_rule_test:
      - {alertname: CairnWrongSecrets, eval_time: 4m}
      - alertname: CairnWrongSecrets
        eval_time: 15m
        exp_alerts:
          - exp_labels: {job: cairn, instance: ill, severity: warning, cause: secret}
            exp_annotations:
              summary: ill keeps refusing a wrong secret; its log names the client

  - name: A bad file that is not mended
    interval: 1m
    input_series:
      - series: 'cairn_reload_failed{job="cairn", instance="ill"}'
        values: 1x10
      - series: 'cairn_reload_failed{job="cairn", instance="well"}'
        values: 1 1 0x8
    alert_rule_test:
      - {alertname: CairnReloadFailed, eval_time: 1m}
      - alertname: CairnReloadFailed
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: cairn, instance: ill, severity: warning}
            exp_annotations:
              summary: ill has refused a file at SIGHUP, and would not start with it

  - name: A client that stays frozen, but not one that is cut off
    interval: 1m
    input_series:
      - series: 'cairn_stalled_clients{job="cairn", instance="ill"}'
        values: 1x6
      - series: 'cairn_stalled_clients{job="cairn", instance="well"}'
        values: 1 1 0 0 0 1 1
    alert_rule_test:
      - {alertname: CairnStalledClients, eval_time: 1m}
      - alertname: CairnStalledClients
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: cairn, instance: ill, severity: warning}
            exp_annotations:
              summary: Frozen clients keep RAM on ill; cairnctl status names them
