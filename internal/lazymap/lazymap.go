// Package lazymap fills maps that are made at their first entry, since most never get one.
package lazymap

// Set sets an entry of a map that may be nil.
func Set[K comparable, V any](m *map[K]V, key K, value V) {
	if *m == nil {
		*m = map[K]V{}
	}
	(*m)[key] = value
}
