# docs/kubernetes.md explains these values.

# The image of packaging/Dockerfile in your registry, with its tag. It is required.
image: ""
imagePullSecrets: []

# cluster: a StatefulSet whose servers form one cache, which engines reach over the network.
# node: a server on each node, which that node's engines reach through shared memory.
mode: cluster
# The number of servers in the mode "cluster". Lowering it drains the servers that go.
replicas: 1
# An address such as etcd://etcd:2379/chat, in place of DNS. More than 12 servers need it.
etcd: ""

# The sizes of each server. Its memory limit and the size of its volume follow from them.
ramGiB: 16
diskGiB: 200
maxEntries: 4000000
cpu: 4

# In the mode "cluster". Empty means the default class.
storageClassName: ""
# In the mode "node", the directories on each node.
hostPaths:
  store: /var/lib/cairn
  socket: /run/cairn

# The name of a Secret with the keys "auth.ini", "operator" and "metrics".
authSecret: cairn-auth
# In the mode "cluster", a Secret with "tls.crt", "tls.key" and "ca.crt". It turns TLS on.
tlsSecret: ""

# At a scale-down, how long and how fast a server may move its cache to the others.
drainSeconds: 1800
drainMiBPerSecond: 256
# The longest time for writing the RAM's new objects to the disk when a server stops.
stopSeconds: 280

serviceMonitor:
  # It needs the Prometheus Operator.
  enabled: false
  # The labels by which your Prometheus selects ServiceMonitors.
  labels: {}

# Further flags of cairn-server, such as --max-age=30d, and further variables.
extraArgs: []
extraEnv: []

nodeSelector: {}
tolerations: []
# By default, the servers of a cluster prefer different nodes.
affinity: {}
podAnnotations: {}
priorityClassName: ""
