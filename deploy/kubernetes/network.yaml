# These need a network plug-in that enforces policies. Whoever can call a worker or write to etcd is trusted as a node.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: nodes
spec:
  podSelector:
    matchLabels: { app: pagescan }
  policyTypes: [Ingress, Egress]
  ingress:
    - from: [podSelector: { matchLabels: { app: pagescan } }]
      ports: [port: 50052]
    # Clients and monitoring, from namespaces with this label. They need a token too.
    - from: [namespaceSelector: { matchLabels: { pagescan/client: "true" } }]
      ports: [port: 50051, port: 50061]
  # So a false address in etcd cannot draw the nodes' token to another place.
  egress:
    - to: [podSelector: { matchLabels: { app: pagescan, role: worker } }]
      ports: [port: 50052]
    # For an etcd outside this namespace, put its ipBlock here.
    - to: [podSelector: { matchLabels: { app: etcd } }]
      ports: [port: 2379]
    - ports: [{ port: 53, protocol: UDP }, { port: 53, protocol: TCP }]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: etcd
spec:
  podSelector:
    matchLabels: { app: etcd }
  policyTypes: [Ingress]
  ingress:
    - from: [podSelector: { matchLabels: { app: pagescan } }]
      ports: [port: 2379]
    - from: [podSelector: { matchLabels: { app: etcd } }]
      ports: [port: 2379, port: 2380]
