package stored

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"reflect"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/tiphys-io/tiphys/workflow"
)

func item(number, size int) *workflow.Node {
	return &workflow.Node{ID: fmt.Sprint("id-", number), Name: fmt.Sprintf("wf.item(%d)", number), Message: strings.Repeat("m", size)}
}

func withNodes(t *testing.T, v *Version, change func(workflow.Nodes)) *Version {
	t.Helper()
	wf := *v.Workflow
	wf.Status.Nodes = workflow.Nodes{}
	maps.Copy(wf.Status.Nodes, v.Workflow.Status.Nodes)
	change(wf.Status.Nodes)
	next, err := v.Next(&wf, false, nil)
	if err != nil {
		t.Fatal(err)
	}
	return next
}

func withItems(t *testing.T, count int) *Version {
	return withNodes(t, decoded(t, "", ""), func(nodes workflow.Nodes) {
		for i := range count {
			nodes[item(i, 0).ID] = item(i, 4<<10)
		}
	})
}

// gunzip reads one member with the standard library, which checks its length and checksum.
func gunzip(value string) ([]byte, error) {
	data, err := base64.StdEncoding.DecodeString(value)
	if err != nil {
		return nil, err
	}
	reader, err := gzip.NewReader(bytes.NewReader(data))
	if err != nil {
		return nil, err
	}
	reader.Multistream(false)
	return io.ReadAll(reader)
}

func TestNodesThatAreCompressedInChunksAreOneGzipOfAllOfThem(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	v := withItems(t, 400)
	for range 30 {
		v = withNodes(t, v, func(nodes workflow.Nodes) {
			for range random.IntN(12) {
				node := item(random.IntN(500), random.IntN(8<<10))
				switch nodes[node.ID] = node; random.IntN(4) {
				case 0:
					delete(nodes, node.ID)
				case 1:
					node.Name = item(random.IntN(500), 0).Name
				}
			}
		})
		text, err := gunzip(gjson.GetBytes(v.Object.Status, "compressedNodes").Str)
		var nodes workflow.Nodes
		if err == nil {
			err = json.Unmarshal(text, &nodes)
		}
		if err != nil || !reflect.DeepEqual(nodes, v.Workflow.Status.Nodes) || bytes.Count(text, []byte(`"name"`)) != len(nodes) {
			t.Fatalf("read %d of %d nodes back: %v", len(nodes), len(v.Workflow.Status.Nodes), err)
		}
	}
}

func TestWriteCompressesOnlyTheChunksThatChanged(t *testing.T) {
	before := withItems(t, 1000)
	after := withNodes(t, before, func(nodes workflow.Nodes) { nodes["id-500"] = item(500, 1) })
	kept := 0
	for i, c := range after.packed {
		if &c.deflated[0] == &before.packed[i].deflated[0] {
			kept++
		}
	}
	if len(before.packed) < 10 || kept != len(before.packed)-1 {
		t.Errorf("kept %d of %d chunks", kept, len(before.packed))
	}
}

func TestOffloadedNodesComeBackOnceTheyAreFew(t *testing.T) {
	v := decoded(t, "", "")
	v.maxSize = 8 << 10
	v = withNodes(t, v, func(nodes workflow.Nodes) {
		for i := range 2000 {
			nodes[item(i, 0).ID] = item(i, 0)
		}
	})
	expect(t, v.Object.Status, `"offloadNodeStatusVersion":"tiphys/v1:`, "!compressedNodes", `!"nodes"`)
	v = withNodes(t, v, func(nodes workflow.Nodes) {
		maps.DeleteFunc(nodes, func(id string, _ *workflow.Node) bool { return id != "id-7" })
	})
	expect(t, v.Object.Status, `"nodes":{"id-7":`, "!offload")
}
