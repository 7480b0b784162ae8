package workflow

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
)

// Synchronization lists the locks that a workflow or a node must hold.
type Synchronization struct {
	Semaphores []Semaphore `json:"semaphores,omitempty"`
	Mutexes    []Mutex     `json:"mutexes,omitempty"`
	// Semaphore and Mutex are Argo 3's fields for one lock. AllSemaphores and AllMutexes include them.
	Semaphore *Semaphore `json:"semaphore,omitempty"`
	Mutex     *Mutex     `json:"mutex,omitempty"`
}

// AllSemaphores returns Semaphores, followed by Semaphore if that is set.
func (s *Synchronization) AllSemaphores() []Semaphore {
	if s.Semaphore == nil {
		return s.Semaphores
	}
	return append(slices.Clip(s.Semaphores), *s.Semaphore)
}

// AllMutexes returns Mutexes, followed by Mutex if that is set.
func (s *Synchronization) AllMutexes() []Mutex {
	if s.Mutex == nil {
		return s.Mutexes
	}
	return append(slices.Clip(s.Mutexes), *s.Mutex)
}

// Semaphore is a lock with as many slots as a ConfigMap key or a row in the database says.
type Semaphore struct {
	ConfigMapKeyRef *corev1.ConfigMapKeySelector `json:"configMapKeyRef,omitempty"`
	Namespace       string                       `json:"namespace,omitempty"`
	Database        *DatabaseKey                 `json:"database,omitempty"`
}

// DatabaseKey names a semaphore in the database.
type DatabaseKey struct {
	Key string `json:"key"`
}

// Mutex is a lock with one slot.
type Mutex struct {
	Name      string `json:"name,omitempty"`
	Namespace string `json:"namespace,omitempty"`
	Database  bool   `json:"database,omitempty"`
}

// SynchronizationStatus lists the locks that a workflow and its nodes hold or wait for.
//
// A lock is "<namespace>/ConfigMap/<map>/<key>", "<namespace>/Mutex/<name>" or "<namespace>/Database/<name>".
// A holder is "<namespace>/<workflow>", followed by "/<node ID>" if it is a node.
type SynchronizationStatus struct {
	Semaphore *SemaphoreStatus `json:"semaphore,omitempty"`
	Mutex     *MutexStatus     `json:"mutex,omitempty"`
}

// SemaphoreStatus is the part about semaphores.
type SemaphoreStatus struct {
	Holding []SemaphoreHolders `json:"holding,omitempty"`
	Waiting []SemaphoreHolders `json:"waiting,omitempty"`
}

// SemaphoreHolders is a semaphore and those who hold it.
type SemaphoreHolders struct {
	Semaphore string   `json:"semaphore,omitempty"`
	Holders   []string `json:"holders,omitempty"`
}

// MutexStatus is the part about mutexes.
type MutexStatus struct {
	Holding []MutexHolder `json:"holding,omitempty"`
	Waiting []MutexHolder `json:"waiting,omitempty"`
}

// MutexHolder is a mutex and the one who holds it.
type MutexHolder struct {
	Mutex  string `json:"mutex,omitempty"`
	Holder string `json:"holder,omitempty"`
}

// NodeLockStatus names the lock that a node waits for.
type NodeLockStatus struct {
	Waiting string `json:"waiting,omitempty"`
}
