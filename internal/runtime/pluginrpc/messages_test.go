package pluginrpc

import (
	"reflect"
	"testing"
)

// The bytes are written out from the protocol's field numbers, which both of our ends could otherwise get wrong alike.
func TestMessagesHaveTheProtocolsBytes(t *testing.T) {
	full := Artifact{
		Name: "n", Path: "p", Mode: 0o644, From: "f", Optional: true, SubPath: "s", RecurseMode: true, FromExpression: "e", Deleted: true,
		Location: Location{Plugin: "d", Configuration: "c", ConnectionTimeoutSeconds: 7, Key: "k"},
	}
	const artifact = "\x25" + "\x0a\x01n\x12\x01p\x18\xa4\x03\x22\x01f" + "\x2a\x0b\x0a\x01d\x12\x01c\x18\x07\x22\x01k" +
		"\x30\x01\x3a\x01s\x40\x01\x4a\x01e\x50\x01"
	for want, m := range map[string]message{
		"\x0a" + artifact:                    aboutArtifact(&full),
		"\x0a" + artifact + "\x12\x02/x":     loadRequest(&full, new("/x")),
		"\x0a\x02/x\x12" + artifact:          saveRequest(&full, new("/x")),
		"\x08\x01\x12\x02no":                 verdict(new(true), new("no")),
		"\x0a\x01a\x0a\x00\x12\x02no":        listing(&[]string{"a", ""}, new("no")),
		"\x0a\x02\x00\xff\x10\x01\x1a\x02no": chunk(&[]byte{0, 255}, new(true), new("no")),
	} {
		if got := string(encode(m)); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}

	const unknownFields = "\x78\x01\x72\x01z"
	var got Artifact
	if err := decode([]byte(unknownFields+"\x0a"+artifact), aboutArtifact(&got)); err != nil || !reflect.DeepEqual(got, full) {
		t.Errorf("decoded %+v, %v", got, err)
	}
	if decode([]byte("\x0a"+artifact[:9]), aboutArtifact(&got)) == nil {
		t.Error("a message that was cut short was accepted")
	}
}
