// Package storedjson writes the JSON of a stored object for the controller and for clients
// alike: it keeps the fields that our types lack, and compresses nodes as Argo's clients expect.
package storedjson

import (
	"bytes"
	"encoding/base64"
	"encoding/json"

	"github.com/klauspost/compress/gzip"
)

// object is a JSON object whose values are not looked into.
type object map[string]json.RawMessage

// Rebase applies to original the change from before to after. Before is what
// our types made of original, so whatever they left out survives, at any depth.
func Rebase[T any](original json.RawMessage, before, after T) (json.RawMessage, error) {
	known, err := json.Marshal(before)
	if err != nil {
		return nil, err
	}
	updated, err := json.Marshal(after)
	if err != nil {
		return nil, err
	}
	return merge(original, known, updated)
}

func merge(original, known, updated json.RawMessage) (json.RawMessage, error) {
	if bytes.Equal(known, updated) {
		return original, nil
	}
	if objects, ok := decodeAll[object](original, known, updated); ok {
		return mergeObjects(objects[0], objects[1], objects[2])
	}
	if lists, ok := decodeAll[[]json.RawMessage](original, known, updated); ok && len(lists[0]) == len(lists[1]) {
		return mergeLists(lists[0], lists[1], lists[2])
	}
	return updated, nil
}

func decodeAll[T any](documents ...json.RawMessage) ([]T, bool) {
	decoded := make([]T, len(documents))
	for i, document := range documents {
		if len(document) == 0 || string(document) == "null" || json.Unmarshal(document, &decoded[i]) != nil {
			return nil, false
		}
	}
	return decoded, true
}

func mergeObjects(original, known, updated object) (json.RawMessage, error) {
	for key, value := range original {
		_, isKnown := known[key]
		_, isKept := updated[key]
		var err error
		switch {
		case isKnown && isKept:
			updated[key], err = merge(value, known[key], updated[key])
		case !isKnown && !isKept:
			updated[key] = value
		}
		if err != nil {
			return nil, err
		}
	}
	return json.Marshal(updated)
}

// mergeLists pairs entries by their name or type, as parameters and conditions have.
func mergeLists(original, known, updated []json.RawMessage) (json.RawMessage, error) {
	type identity struct{ Name, Type string }
	identify := func(entry json.RawMessage) (id identity, ok bool) {
		err := json.Unmarshal(entry, &id)
		return id, err == nil && id != identity{}
	}
	positions := map[identity]int{}
	for i, entry := range known {
		if id, ok := identify(entry); ok {
			positions[id] = i
		}
	}
	for j, entry := range updated {
		id, _ := identify(entry)
		if i, ok := positions[id]; ok {
			var err error
			if updated[j], err = merge(original[i], known[i], entry); err != nil {
				return nil, err
			}
		}
	}
	return json.Marshal(updated)
}

// CompressAbove is the size of workflow beyond which its nodes are stored compressed.
const CompressAbove = 1 << 20

// Compress returns the value of compressedNodes, a JSON string: the base64 of the gzip of data.
func Compress(data []byte) ([]byte, error) {
	var packed bytes.Buffer
	writer := gzip.NewWriter(&packed)
	if _, err := writer.Write(data); err != nil {
		return nil, err
	}
	if err := writer.Close(); err != nil {
		return nil, err
	}
	return append(base64.StdEncoding.AppendEncode([]byte{'"'}, packed.Bytes()), '"'), nil
}
