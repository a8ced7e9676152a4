apiVersion: v1
kind: Service
metadata:
  name: {{ include "lookalike.name" . }}
  {{- include "lookalike.metadata" . | nindent 2 }}
  annotations: {{ toJson .Values.service.annotations }}
spec:
  type: {{ .Values.service.type }}
  selector:
    {{- include "lookalike.selector" . | nindent 4 }}
  ports:
    - name: grpc
      port: {{ .Values.ports.grpc }}
      targetPort: grpc
      appProtocol: {{ if .Values.tls.secret }}tls{{ else }}kubernetes.io/h2c{{ end }}
---
# Names the pods, ready or not. Metrics are here, so that a load balancer does not publish them.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "lookalike.headless" . }}
  {{- include "lookalike.metadata" . | nindent 2 }}
    app.kubernetes.io/component: headless
  annotations:
    lookalike/shards: {{ ternary (toString .Values.cluster.shards) "single" (ne .Values.cluster.store "") | quote }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    {{- include "lookalike.selector" . | nindent 4 }}
  ports:
    - { name: grpc, port: {{ .Values.ports.grpc }}, targetPort: grpc }
    - { name: http, port: {{ .Values.ports.http }}, targetPort: http }
