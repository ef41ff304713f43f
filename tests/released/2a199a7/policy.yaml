apiVersion: descheduler/v1alpha2
kind: DeschedulerPolicy
profiles:
- name: default
  pluginConfig:
  - name: RemovePodsViolatingNodeTaints
    args: {}
  - name: RemoveDuplicates
    args: {}
  plugins:
    deschedule:
      enabled:
      - RemovePodsViolatingNodeTaints
    balance:
      enabled:
      - RemoveDuplicates
maxNoOfPodsToEvictTotal: 10
guards:
  settle: false
