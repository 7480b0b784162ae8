package pluginrpc

import (
	"fmt"

	"google.golang.org/protobuf/encoding/protowire"
)

// Artifact is what each call is about.
type Artifact struct {
	Name, Path, From, SubPath, FromExpression string
	Mode                                      int32
	Optional, RecurseMode, Deleted            bool
	Location                                  Location
}

func (a *Artifact) fields() []field {
	return []field{
		text(1, &a.Name), text(2, &a.Path), number(3, &a.Mode), text(4, &a.From), nested(5, &a.Location), flag(6, &a.Optional),
		text(7, &a.SubPath), flag(8, &a.RecurseMode), text(9, &a.FromExpression), flag(10, &a.Deleted),
	}
}

// Location is where a plugin keeps an artifact.
type Location struct {
	Plugin, Configuration, Key string
	ConnectionTimeoutSeconds   int32
}

func (l *Location) fields() []field {
	return []field{text(1, &l.Plugin), text(2, &l.Configuration), number(3, &l.ConnectionTimeoutSeconds), text(4, &l.Key)}
}

// A message lists its fields, bound to its own memory. That one list serves to encode it and to decode it.
type message interface{ fields() []field }

// shape is a message that needs no type of its own.
type shape []field

func (s shape) fields() []field { return s }

// The requests and replies of the protocol.

func aboutArtifact(a *Artifact) shape               { return shape{nested(1, a)} }
func loadRequest(a *Artifact, path *string) shape   { return shape{nested(1, a), text(2, path)} }
func saveRequest(a *Artifact, path *string) shape   { return shape{text(1, path), nested(2, a)} }
func verdict(yes *bool, failure *string) shape      { return shape{flag(1, yes), text(2, failure)} }
func listing(keys *[]string, failure *string) shape { return shape{texts(1, keys), text(2, failure)} }

func chunk(data *[]byte, last *bool, failure *string) shape {
	return shape{blob(1, data), flag(2, last), text(3, failure)}
}

// A field is an integer if it has integer functions, and otherwise has a length.
type field struct {
	number protowire.Number

	getInteger func() uint64
	setInteger func(uint64)
	// get returns one value for each time that the field occurs.
	get func() [][]byte
	set func([]byte) error
}

func number(n protowire.Number, v *int32) field {
	return field{number: n, getInteger: func() uint64 { return uint64(*v) }, setInteger: func(raw uint64) { *v = int32(raw) }}
}

func flag(n protowire.Number, v *bool) field {
	return field{
		number:     n,
		getInteger: func() uint64 { return protowire.EncodeBool(*v) },
		setInteger: func(raw uint64) { *v = protowire.DecodeBool(raw) },
	}
}

func text(n protowire.Number, v *string) field { return blob(n, v) }

func blob[T string | []byte](n protowire.Number, v *T) field {
	get := func() [][]byte {
		if len(*v) == 0 {
			return nil
		}
		return [][]byte{[]byte(*v)}
	}
	return field{number: n, get: get, set: func(raw []byte) error { *v = T(raw); return nil }}
}

func texts(n protowire.Number, v *[]string) field {
	get := func() (values [][]byte) {
		for _, value := range *v {
			values = append(values, []byte(value))
		}
		return values
	}
	return field{number: n, get: get, set: func(raw []byte) error { *v = append(*v, string(raw)); return nil }}
}

func nested(n protowire.Number, m message) field {
	return field{number: n, get: func() [][]byte { return [][]byte{encode(m)} }, set: func(raw []byte) error { return decode(raw, m) }}
}

func encode(m message) (data []byte) {
	for _, f := range m.fields() {
		if f.getInteger == nil {
			for _, value := range f.get() {
				data = protowire.AppendBytes(protowire.AppendTag(data, f.number, protowire.BytesType), value)
			}
		} else if value := f.getInteger(); value != 0 {
			data = protowire.AppendVarint(protowire.AppendTag(data, f.number, protowire.VarintType), value)
		}
	}
	return data
}

// decode skips the fields that it does not know, which a later version of the protocol may add.
func decode(data []byte, m message) error {
	known := map[protowire.Number]field{}
	for _, f := range m.fields() {
		known[f.number] = f
	}
	for len(data) > 0 {
		n, kind, size := protowire.ConsumeField(data)
		if size < 0 {
			return fmt.Errorf("malformed message: %w", protowire.ParseError(size))
		}
		_, _, tagSize := protowire.ConsumeTag(data)
		switch f := known[n]; {
		case kind == protowire.VarintType && f.setInteger != nil:
			value, _ := protowire.ConsumeVarint(data[tagSize:])
			f.setInteger(value)
		case kind == protowire.BytesType && f.set != nil:
			value, _ := protowire.ConsumeBytes(data[tagSize:])
			if err := f.set(value); err != nil {
				return err
			}
		}
		data = data[size:]
	}
	return nil
}

// codec gives gRPC these messages in place of generated ones.
type codec struct{}

func (codec) Name() string                       { return "proto" }
func (codec) Marshal(m any) ([]byte, error)      { return encode(m.(message)), nil }
func (codec) Unmarshal(data []byte, m any) error { return decode(data, m.(message)) }
