{{- $values := .Values }}
{{- $cluster := $values.cluster }}
{{- range $set := include "lookalike.sets" . | fromJsonArray }}
{{- $gpu := ternary $values.gpu (dict "enabled" false) $set.encodes }}
{{- $placement := ternary $values $cluster.encoders $set.stores }}
{{- $selector := set (include "lookalike.selector" $ | fromYaml) "app.kubernetes.io/component" $set.role }}
{{- $tag := $values.image.tag | default (printf "%s%s" $.Chart.AppVersion (ternary "-cuda" "" $gpu.enabled)) }}
{{- $resources := deepCopy $placement.resources }}
{{- $tolerations := $placement.tolerations }}
{{- if $gpu.enabled }}
  {{- $resources = merge $resources (dict "limits" (dict $gpu.resource 1)) }}
  {{- $tolerations = append $tolerations (dict "key" $gpu.resource "operator" "Exists" "effect" "NoSchedule") }}
{{- end }}
{{- $secrets := dict "keys" (ternary (include "lookalike.keys" $) "" $values.auth.keys) "tls" $values.tls.secret "client-ca" $values.tls.clientCaSecret }}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $set.name }}
  {{- include "lookalike.metadata" $ | nindent 2 }}
spec:
  replicas: {{ $set.replicas }}
  podManagementPolicy: {{ $set.policy }}
  {{- if $cluster.store }}
  minReadySeconds: {{ dig "minReadySeconds" 40 $cluster }}
  {{- end }}
  serviceName: {{ include "lookalike.headless" $ }}
  selector:
    matchLabels: {{ toJson $selector }}
  template:
    metadata:
      labels:
        {{- merge (include "lookalike.labels" $ | fromYaml) $selector $values.podLabels | toYaml | nindent 8 }}
      annotations: {{ toJson $values.podAnnotations }}
    spec:
      {{- with $values.serviceAccountName }}
      serviceAccountName: {{ quote . }}
      {{- end }}
      automountServiceAccountToken: false
      # Service links are variables named after Services, which could collide with LOOKALIKE_*.
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ add $values.shutdown.delaySeconds $values.shutdown.drainSeconds }}
      securityContext:
        {{- toYaml $values.podSecurityContext | nindent 8 }}
      imagePullSecrets: {{ toJson $values.image.pullSecrets }}
      nodeSelector: {{ toJson $placement.nodeSelector }}
      tolerations: {{ toJson $tolerations }}
      affinity: {{ toJson $placement.affinity }}
      topologySpreadConstraints:
        {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector: { matchLabels: {{ toJson $selector }} }
        {{- end }}
      {{- with $values.priorityClassName }}
      priorityClassName: {{ quote . }}
      {{- end }}
      {{- if and $gpu.enabled $gpu.runtimeClassName }}
      runtimeClassName: {{ quote $gpu.runtimeClassName }}
      {{- end }}
      containers:
        - name: lookalike
          image: {{ printf "%s:%s" $values.image.repository $tag | quote }}
          imagePullPolicy: {{ $values.image.pullPolicy }}
          args:
            - serve
            # Below the volume's root, which belongs to root and so cannot be made private.
            - --data=/var/lib/lookalike/store
            - --listen={{ $values.listenAddress }}:{{ $values.ports.grpc }}
            - --http={{ $values.listenAddress }}:{{ $values.ports.http }}
            - --health-listen={{ $values.listenAddress }}:{{ $values.ports.health }}
            - --device={{ ternary "cuda" "cpu" $gpu.enabled }}
            - --shutdown-delay={{ $values.shutdown.delaySeconds }}
            {{- range ternary $values.models (list "none") $set.encodes }}
            - {{ printf "--model=%s" . | quote }}
            {{- end }}
            {{- if $values.auth.keys }}
            - --api-key-file=/etc/lookalike/keys/api-key
            - --read-key-file=/etc/lookalike/keys/read-key
            {{- end }}
            {{- if $values.auth.allowUnauthenticated }}
            - --allow-unauthenticated
            {{- end }}
            {{- if $values.tls.secret }}
            - --tls-cert=/etc/lookalike/tls/tls.crt
            - --tls-key=/etc/lookalike/tls/tls.key
            {{- end }}
            {{- if $values.tls.clientCaSecret }}
            - --tls-client-ca=/etc/lookalike/client-ca/ca.crt
            {{- end }}
            {{- if $cluster.store }}
            {{- $own := printf "%s.%s.svc:%d" (include "lookalike.headless" $) $.Release.Namespace (int $values.ports.grpc) }}
            - {{ printf "--store=%s" $cluster.store | quote }}
            - --shard={{ $set.shard }}
            - {{ printf "--peers=%s" (prepend $cluster.otherPeers $own | join ",") | quote }}
            {{- if $values.tls.secret }}
            - --tls-ca=/etc/lookalike/tls/ca.crt
            - --peer-tls-name={{ $cluster.tlsName | default (printf "%s.%s.svc" (include "lookalike.name" $) $.Release.Namespace) }}
            {{- end }}
            {{- end }}
            {{- with $values.otlpEndpoint }}
            - {{ printf "--otlp-endpoint=%s" . | quote }}
            {{- end }}
            {{- range $values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env: {{ toJson $values.extraEnv }}
          {{- with $cluster.credentialsSecret }}
          envFrom: [{ secretRef: { name: {{ quote . }} } }]
          {{- end }}
          ports:
            {{- range $name, $port := $values.ports }}
            - { name: {{ $name }}, containerPort: {{ $port }} }
            {{- end }}
          # Liveness is served from the first moment, so a long recovery is waited for, not killed.
          startupProbe:
            grpc: { port: {{ $values.ports.health }}, service: liveness }
            periodSeconds: 1
            failureThreshold: 60
          livenessProbe:
            grpc: { port: {{ $values.ports.health }}, service: liveness }
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            grpc: { port: {{ $values.ports.health }}, service: readiness }
            periodSeconds: 5
            timeoutSeconds: 3
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            {{- toYaml $resources | nindent 12 }}
          securityContext:
            {{- toYaml $values.securityContext | nindent 12 }}
          volumeMounts:
            - { name: data, mountPath: /var/lib/lookalike }
            - { name: tmp, mountPath: /tmp }
            {{- range $name, $secret := $secrets }}
            {{- if $secret }}
            - { name: {{ $name }}, mountPath: /etc/lookalike/{{ $name }}, readOnly: true }
            {{- end }}
            {{- end }}
            {{- range $values.extraVolumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        - { name: tmp, emptyDir: {} }
        {{- range $name, $secret := $secrets }}
        {{- if $secret }}
        - name: {{ $name }}
          secret:
            secretName: {{ quote $secret }}
            defaultMode: 0440
            {{- if eq $name "client-ca" }}
            # An authority's Secret may hold its private key too.
            items: [{ key: ca.crt, path: ca.crt }]
            {{- end }}
        {{- end }}
        {{- end }}
        {{- range $values.extraVolumes }}
        - {{ toJson . }}
        {{- end }}
        {{- if not $set.stores }}
        - { name: data, emptyDir: {} }
        {{- else }}
  volumeClaimTemplates:
    - apiVersion: v1
      kind: PersistentVolumeClaim
      metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        {{- with $values.persistence.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests:
            storage: {{ $values.persistence.size }}
        {{- end }}
{{- end }}
