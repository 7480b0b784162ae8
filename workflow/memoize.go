package workflow

import corev1 "k8s.io/api/core/v1"

// Memoize reuses the outputs of an earlier node with the same key.
type Memoize struct {
	Key    string `json:"key"`
	Cache  *Cache `json:"cache"`
	MaxAge string `json:"maxAge"`
}

// Cache names the ConfigMap that holds memoized outputs.
type Cache struct {
	ConfigMap *corev1.ConfigMapKeySelector `json:"configMap"`
}

// MemoizationStatus says whether a node's outputs came from a cache.
type MemoizationStatus struct {
	Hit       bool   `json:"hit"`
	Key       string `json:"key"`
	CacheName string `json:"cacheName"`
}
