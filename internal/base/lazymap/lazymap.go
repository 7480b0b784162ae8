// Package lazymap fills maps that are made at their first entry, since most never get one.
package lazymap

// Set sets an entry of a map that may be nil.
func Set[M ~map[K]V, K comparable, V any](m *M, key K, value V) {
	if *m == nil {
		*m = M{}
	}
	(*m)[key] = value
}
