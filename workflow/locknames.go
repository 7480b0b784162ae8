package workflow

import (
	"cmp"
	"slices"
	"strings"
)

// The kinds of lock, as their names give them.
const (
	LockKindMutex     = "Mutex"
	LockKindConfigMap = "ConfigMap"
	// LockKindDatabase is a semaphore in the database. A status gives a mutex there the same kind, and tells them
	// apart by the list that it is in. Everywhere else that is a LockKindDatabaseMutex.
	LockKindDatabase      = "Database"
	LockKindDatabaseMutex = "DatabaseMutex"
)

// MutexName returns the name that a status gives a mutex.
func MutexName(namespace, name string) string {
	return namespace + "/" + LockKindMutex + "/" + name
}

// SemaphoreName returns the name that a status gives the semaphore whose size is in that key of a ConfigMap.
func SemaphoreName(namespace, configMap, key string) string {
	return namespace + "/" + LockKindConfigMap + "/" + configMap + "/" + key
}

// LockName is a lock's name, taken apart.
// +kubebuilder:object:generate=false
type LockName struct{ Namespace, Kind, Name string }

// ParseLockName accepts any text, since anyone who can edit a workflow can write its status.
func ParseLockName(lock string) LockName {
	namespace, rest, _ := strings.Cut(lock, "/")
	kind, name, _ := strings.Cut(rest, "/")
	return LockName{Namespace: namespace, Kind: kind, Name: name}
}

// IsMutex tells a mutex from a semaphore.
func (n LockName) IsMutex() bool { return n.Kind == LockKindMutex || n.Kind == LockKindDatabaseMutex }

// InDatabase reports whether other controllers may have the lock too.
func (n LockName) InDatabase() bool {
	return n.Kind == LockKindDatabase || n.Kind == LockKindDatabaseMutex
}

func (n LockName) String() string { return n.Namespace + "/" + n.Kind + "/" + n.Name }

// StatusLockName returns a lock's name as a status and its messages have it.
func StatusLockName(lock string) string {
	return withKind(lock, LockKindDatabaseMutex, LockKindDatabase)
}

// mutexNamed is the inverse of StatusLockName, for a name that is known to be a mutex's.
func mutexNamed(statusName string) string {
	return withKind(statusName, LockKindDatabase, LockKindDatabaseMutex)
}

func withKind(lock, from, to string) string {
	name := ParseLockName(lock)
	if name.Kind != from {
		return lock
	}
	name.Kind = to
	return name.String()
}

// Awaited returns the lock that a node means by the name that it waits for. The status may be nil.
func (s *SynchronizationStatus) Awaited(statusName string) string {
	if s != nil && s.Mutex != nil && slices.ContainsFunc(s.Mutex.Waiting, func(m MutexHolder) bool { return m.Mutex == statusName }) {
		return mutexNamed(statusName)
	}
	return statusName
}

// ConfigMapKey returns where a semaphore's size is.
func (n LockName) ConfigMapKey() (configMap, key string) {
	configMap, key, _ = strings.Cut(n.Name, "/")
	return configMap, key
}

// Holding is one slot of one lock.
type Holding struct{ Lock, Holder string }

// NewHolding returns the slot of a node, or of the workflow itself if nodeID is empty.
func NewHolding(lock string, wf *Workflow, nodeID string) Holding {
	holder := wf.Namespace + "/" + wf.Name
	if nodeID != "" {
		holder += "/" + nodeID
	}
	return Holding{Lock: lock, Holder: holder}
}

// Node returns the ID of the node that has the slot, or "" for the workflow itself, and whether the
// holder is part of wf at all. Before v3.6, Argo wrote only the workflow's name or the node's ID.
func (h Holding) Node(wf *Workflow) (id string, own bool) {
	namespace, rest, qualified := strings.Cut(h.Holder, "/")
	switch {
	case qualified:
		name, id, _ := strings.Cut(rest, "/")
		return id, namespace == wf.Namespace && name == wf.Name
	case h.Holder == wf.Name:
		return "", true
	}
	return h.Holder, h.Holder != ""
}

// Holdings lists the slots that are held. The status may be nil.
func (s *SynchronizationStatus) Holdings() []Holding {
	var held []Holding
	if s != nil && s.Semaphore != nil {
		for _, semaphore := range s.Semaphore.Holding {
			for _, holder := range semaphore.Holders {
				held = append(held, Holding{semaphore.Semaphore, holder})
			}
		}
	}
	if s != nil && s.Mutex != nil {
		for _, mutex := range s.Mutex.Holding {
			held = append(held, Holding{mutexNamed(mutex.Mutex), mutex.Holder})
		}
	}
	return held
}

// NewSynchronizationStatus is the inverse of Holdings. It sorts held in place, and returns nil if no lock is held or awaited.
func NewSynchronizationStatus(held []Holding, awaited []string) *SynchronizationStatus {
	slices.SortFunc(held, func(a, b Holding) int {
		return cmp.Or(strings.Compare(a.Lock, b.Lock), strings.Compare(a.Holder, b.Holder))
	})
	var mutexes MutexStatus
	var semaphores SemaphoreStatus
	for _, h := range slices.Compact(held) {
		switch last := len(semaphores.Holding) - 1; {
		case ParseLockName(h.Lock).IsMutex():
			mutexes.Holding = append(mutexes.Holding, MutexHolder{Mutex: StatusLockName(h.Lock), Holder: h.Holder})
		case last >= 0 && semaphores.Holding[last].Semaphore == h.Lock:
			semaphores.Holding[last].Holders = append(semaphores.Holding[last].Holders, h.Holder)
		default:
			semaphores.Holding = append(semaphores.Holding, SemaphoreHolders{Semaphore: h.Lock, Holders: []string{h.Holder}})
		}
	}
	for _, lock := range awaited {
		if ParseLockName(lock).IsMutex() {
			mutexes.Waiting = append(mutexes.Waiting, MutexHolder{Mutex: StatusLockName(lock)})
		} else {
			semaphores.Waiting = append(semaphores.Waiting, SemaphoreHolders{Semaphore: lock})
		}
	}
	var status SynchronizationStatus
	if len(mutexes.Holding)+len(mutexes.Waiting) > 0 {
		status.Mutex = &mutexes
	}
	if len(semaphores.Holding)+len(semaphores.Waiting) > 0 {
		status.Semaphore = &semaphores
	}
	if status == (SynchronizationStatus{}) {
		return nil
	}
	return &status
}
