# Prometheus alert rules for Cairn. They expect the scrape job to be named "cairn".
groups:
  - name: cairn
    rules:
      - alert: CairnDown
        expr: up{job="cairn"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer, so engines compute every prompt in full"

      - alert: CairnNotReady
        expr: cairn_ready == 0
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} runs but serves no clients; /readyz says why"

      - alert: CairnRestarting
        expr: changes(process_start_time_seconds{job="cairn"}[30m]) > 2
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has restarted {{ $value }} times in 30 minutes"

      - alert: CairnDiskFailing
        expr: cairn_disk_failing == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The disk of {{ $labels.instance }} fails, so nothing becomes durable"

      # `cairnctl status` has the path of each drive's number.
      - alert: CairnDriveUnavailable
        expr: avg_over_time(cairn_drive_unavailable[2m]) > 0.5
        labels: {severity: critical}
        annotations:
          summary: "Drive {{ $labels.drive }} of {{ $labels.instance }} is absent or has failed"

      - alert: CairnDriveFull
        expr: cairn_drive_full == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The file system on drive {{ $labels.drive }} of {{ $labels.instance }} is full"

      # The second part sees damage that the recovery found, before the first scrape.
      - alert: CairnDamagedObjects
        expr: >
          increase(cairn_damaged_objects_total[15m]) > 0
          or (cairn_damaged_objects_total > 0 unless cairn_damaged_objects_total offset 15m)
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has found damaged objects; check its drives"

      - alert: CairnDiskTooSlow
        expr: >
          (rate(cairn_dropped_unwritten_total[5m]) - rate(cairn_dropped_withheld_total[5m]))
          / rate(cairn_puts_total[5m]) > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the objects on {{ $labels.instance }} never reach the disk"

      - alert: CairnPutsRefused
        expr: rate(cairn_puts_skipped_total{cause="full"}[5m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has no room for puts; check its disk's speed, --ram and the quotas"

      - alert: CairnStalledClients
        expr: cairn_stalled_clients > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Frozen clients keep RAM on {{ $labels.instance }}; cairnctl status names them"

      - alert: CairnNoHits
        expr: >
          rate(cairn_hit_tokens_total[15m]) / rate(cairn_lookup_tokens_total[15m]) < 0.01
          and rate(cairn_lookups_total[15m]) > 0.1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} serves under 1% of the tokens asked for; run cairnctl misses"

      - alert: CairnSlowLookups
        expr: histogram_quantile(0.99, rate(cairn_request_duration_seconds_bucket{op="lookup"}[5m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "One lookup in a hundred on {{ $labels.instance }} takes over 50 ms"

      - alert: CairnConnectionsNearLimit
        expr: cairn_connections / cairn_connections_limit > 0.9
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} nears its limit on connections; raise --max-connections or ulimit -n"

      - alert: CairnWrongSecrets
        expr: rate(cairn_connections_refused_total{cause="secret"}[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps refusing a wrong secret; its log names the client"

      - alert: CairnReloadFailed
        expr: cairn_reload_failed == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has refused a file at SIGHUP, and would not start with it"
