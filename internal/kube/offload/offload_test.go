package offload

import (
	"bytes"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	mathrand "math/rand/v2"
	"net/http"
	"net/http/httptest"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/randfill"

	"github.com/tiphys-io/tiphys/internal/kube/storedjson"
	"github.com/tiphys-io/tiphys/workflow"
)

// shelf keeps segments and one workflow's reference in memory, so that a test can count and spoil them.
// The controller's tests run this package against an API server.
type shelf struct {
	*testing.T
	Client
	wf        metav1.ObjectMeta
	segments  map[string]Segment
	reference string
	reads     int
}

func newShelf(t *testing.T) *shelf {
	s := &shelf{T: t, wf: metav1.ObjectMeta{Namespace: "ns", Name: "wf", UID: "uid"}, segments: map[string]Segment{}}
	api, err := rest.UnversionedRESTClientFor(metadata.ConfigFor(&rest.Config{Host: "http://127.0.0.1", Transport: s, QPS: -1}))
	s.must(err)
	s.API = api
	return s
}

func (s *shelf) must(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

func (s *shelf) RoundTrip(request *http.Request) (*http.Response, error) {
	reply := httptest.NewRecorder()
	reply.Header().Set("Content-Type", "application/json")
	name := path.Base(request.URL.Path)
	var err error
	switch segment, found := s.segments[name]; {
	case request.Method == http.MethodPost:
		err = json.NewDecoder(request.Body).Decode(&segment)
		s.segments[segment.Name] = segment
	case name == s.wf.Name:
		_, err = fmt.Fprintf(reply, `{"status":{%q:%q}}`, Field, s.reference)
	case found:
		s.reads++
		err = json.NewEncoder(reply).Encode(segment)
	default:
		reply.WriteHeader(http.StatusNotFound)
		_, err = reply.WriteString(`{"kind":"Status","apiVersion":"v1","status":"Failure","reason":"NotFound","code":404}`)
	}
	return reply.Result(), err
}

func (s *shelf) flush(log *Log, segmentBytes int) *Log {
	s.Helper()
	s.wf.ResourceVersion += "1"
	log, err := s.Flush(s.Context(), &s.wf, log, segmentBytes)
	s.must(err)
	s.reference = log.Reference()
	return log
}

func (s *shelf) load(value string, earlier Loaded) (Loaded, error) {
	return s.Load(s.Context(), &s.wf, value, earlier)
}

func (s *shelf) asJSON(nodes workflow.Nodes) string {
	data, err := json.Marshal(nodes)
	s.must(err)
	return string(data)
}

// mutate returns the nodes with a few of them added, removed or changed in any field.
func mutate(random *mathrand.Rand, filler *randfill.Filler, nodes workflow.Nodes) workflow.Nodes {
	nodes = maps.Clone(nodes)
	for range 1 + random.IntN(3) {
		id := fmt.Sprint(random.IntN(8))
		other := &workflow.Node{}
		filler.Fill(other)
		switch node := nodes[id]; {
		case node == nil:
			nodes[id] = other
		case random.IntN(8) == 0:
			delete(nodes, id)
		case random.IntN(3) == 0:
			nodes[id] = new(*node)
			nodes[id].Children = append(slices.Clip(node.Children), other.Name)
		default:
			nodes[id] = new(*node)
			i := random.IntN(len(fieldNames))
			field(nodes[id], i).Set(field(other, i))
			field(nodes[id], random.IntN(len(fieldNames))).SetZero()
		}
	}
	return nodes
}

func TestAnySeriesOfChangesIsReadBackWholeOrFromAnEarlierVersion(t *testing.T) {
	s := newShelf(t)
	random := mathrand.New(mathrand.NewPCG(1, 1))
	filler := randfill.NewWithSeed(1).NilChance(0.4).NumElements(0, 2).MaxDepth(7).
		Funcs(func(raw *json.RawMessage, _ randfill.Continue) { *raw = json.RawMessage("{}") })
	log, nodes := &Log{}, workflow.Nodes{}
	var earlier Loaded
	compactions := 0
	for step := range 400 {
		next := mutate(random, filler, nodes)
		appended, err := log.Append(nodes, next, nil)
		s.must(err)
		if appended.length < log.length {
			compactions++
		}
		log, nodes = appended, next
		if random.IntN(3) == 0 {
			log = s.flush(log, 2048)
		}
		if random.IntN(2) == 0 {
			continue
		}
		earlierJSON := s.asJSON(earlier.Nodes)
		var later Loaded
		for _, from := range []Loaded{{}, earlier} {
			later, err = s.load(log.Reference(), from)
			s.must(err)
			if got, want := s.asJSON(later.Nodes), s.asJSON(nodes); got != want {
				t.Fatalf("step %d: got\n%s\nwant\n%s", step, got, want)
			}
			if later.Log.length != log.length || later.Log.SegmentBytes() != log.SegmentBytes() {
				t.Fatalf("step %d: the reader and the writer differ on the log's size", step)
			}
		}
		if s.asJSON(earlier.Nodes) != earlierJSON {
			t.Fatalf("step %d: a load has changed the earlier nodes", step)
		}
		earlier, log = later, later.Log // as after a restart
	}
	if compactions == 0 || log.length > compactionRatio*len(s.asJSON(nodes))*2 {
		t.Errorf("after %d compactions the log has %d bytes for nodes of %d", compactions, log.length, len(s.asJSON(nodes)))
	}
}

func TestUnknownFieldsOfANodeLastAsLongAsItDoes(t *testing.T) {
	s := newShelf(t)
	text := []byte(`{"a":{"id":"a","name":"a","type":"Pod","novel":9007199254740993,
		"outputs":{"parameters":[{"name":"x","novel":"in-x"}]}},"b":{"id":"b","novel":"in-b"}}`)
	var nodes workflow.Nodes
	s.must(json.Unmarshal(text, &nodes))
	foreign, err := storedjson.FindForeignNodes(text, nodes)
	s.must(err)
	log, err := NewLog(nodes, foreign)
	s.must(err)

	var earlier Loaded
	compactions := 0
	for step := range 30 {
		next := workflow.Nodes{"a": new(*nodes["a"])}
		next["a"].Message = fmt.Sprint("step ", step)
		if step > 0 {
			next["b"] = &workflow.Node{ID: "b"} // another node than the one that was removed
		}
		appended, err := log.Append(nodes, next, nil)
		s.must(err)
		if appended.length < log.length {
			compactions++
		}
		log, nodes = s.flush(appended, 2048), next
		for _, from := range []Loaded{{}, earlier} {
			earlier, err = s.load(log.Reference(), from)
			s.must(err)
			got, err := earlier.Log.Foreign().Marshal(earlier.Nodes)
			s.must(err)
			want := fmt.Sprintf(`{"a":{"id":"a","message":"step %d","name":"a","novel":9007199254740993,`+
				`"outputs":{"parameters":[{"name":"x","novel":"in-x"}]},"type":"Pod"}`, step)
			if !strings.HasPrefix(string(got), want) || strings.Contains(string(got), "in-b") {
				t.Fatalf("step %d: got %s", step, got)
			}
		}
		if step%2 == 0 {
			log, nodes = earlier.Log, earlier.Nodes // as after a restart
		}
	}
	if compactions < 2 {
		t.Errorf("the log was written afresh %d times", compactions)
	}
}

func loop(items int) workflow.Nodes {
	nodes := workflow.Nodes{"group": {ID: "group"}}
	for i := range items {
		id := fmt.Sprintf("wf-%d", mathrand.Uint32())
		result := strings.Join([]string{rand.Text(), rand.Text(), rand.Text(), rand.Text(), rand.Text(), rand.Text()}, "")
		nodes[id] = &workflow.Node{ID: id, Name: fmt.Sprintf("wf.item(%d)", i), Outputs: &workflow.Outputs{Result: &result}}
		nodes["group"].Children = append(nodes["group"].Children, id)
	}
	return nodes
}

func TestAChangeCostsWhatChanged(t *testing.T) {
	s := newShelf(t)
	nodes := loop(3000)
	log, err := NewLog(nodes, nil)
	s.must(err)
	log = s.flush(log, 32<<10)
	earlier, err := s.load(log.Reference(), Loaded{})
	s.must(err)

	longer := maps.Clone(nodes)
	longer["group"] = &workflow.Node{ID: "group", Children: append(slices.Clip(nodes["group"].Children), "another")}
	next, err := log.Append(nodes, longer, []string{"group"})
	if s.must(err); next.TailBytes() > 200 {
		t.Errorf("one more child takes %d bytes", next.TailBytes())
	}

	linked := workflow.Nodes{}
	for id, node := range nodes {
		linked[id] = new(*node)
		linked[id].Children = append(slices.Clip(node.Children), "next")
	}
	next, err = log.Append(nodes, linked, nil)
	if s.must(err); next.TailBytes() > log.SegmentBytes()/10 {
		t.Errorf("a child for each item takes %d bytes, and the items %d", next.TailBytes(), log.SegmentBytes())
	}
	s.reads = 0
	_, err = s.load(s.flush(next, 32<<10).Reference(), earlier)
	if s.must(err); s.reads > 3 || len(log.sealed) < 10 {
		t.Errorf("read %d segments, with %d known", s.reads, len(log.sealed))
	}
}

func TestManySmallFlushesKeepTheReferenceShortAndWriteEachByteTwice(t *testing.T) {
	s := newShelf(t)
	log, nodes := &Log{}, workflow.Nodes{}
	for id, node := range loop(300) {
		var err error
		log, err = log.Append(nodes, workflow.Nodes{id: node}, []string{id})
		s.must(err)
		log = s.flush(log, 8<<10)
	}
	written := 0
	for _, segment := range s.segments {
		written += encodedLen(len(segment.Data))
	}
	if named := len(log.sealed) + len(log.open); named > 60 || written > log.SegmentBytes()*22/10 {
		t.Errorf("the reference names %d segments of %d bytes, and %d were written", named, log.SegmentBytes(), written)
	}
}

func TestLostSegmentIsToldFromOneThatWasReplaced(t *testing.T) {
	s := newShelf(t)
	log, err := NewLog(loop(50), nil)
	s.must(err)
	log = s.flush(log, 2048)
	name := segmentName("wf", log.sealed[1])
	expect := func(want error, words string) {
		t.Helper()
		if _, err := s.load(log.Reference(), Loaded{}); !errors.Is(err, want) || !strings.Contains(err.Error(), words) {
			t.Errorf("got %v, want %v with %q", err, want, words)
		}
	}
	s.segments[name].Data[0]++
	expect(ErrDamaged, name+", which holds some of the nodes, has been altered")
	delete(s.segments, name)
	expect(ErrDamaged, name+", which holds some of the nodes, does not exist")
	s.reference = ""
	expect(ErrOutdated, "")
}

func TestCraftedReferenceIsRefused(t *testing.T) {
	s := newShelf(t)
	frame := func(text string) []byte {
		compressor, err := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithWindowSize(windowSize))
		s.must(err)
		return compressor.EncodeAll([]byte(text), nil)
	}
	inTail := func(data []byte) string { return (&reference{tail: data}).String() }
	emptyArtifacts := `{"id":"a","set":{"outputs":{"artifacts":[` + strings.Repeat("{},", maxRecordSize/structWeight) + "{}]}}}\n"
	whole := frame(`{"id":"a","set":{}}` + "\n")
	for value, words := range map[string]string{
		"tiphys/v2:what ever":                           `its format is "v2"`,
		"tiphys/v1:0":                                   "2 parts",
		"tiphys/v1:0:../pods::":                         "not the ID of a segment",
		"tiphys/v1:0:::!":                               "base64",
		inTail([]byte("plain")):                         "magic number",
		inTail(whole[:len(whole)-2]):                    "unexpected EOF",
		inTail(frame("[1]\n")):                          "json",
		inTail(frame(`{"id":"a","unset":["nothing"]}`)): `no field "nothing"`,
		inTail(frame(emptyArtifacts)):                   "expands to more than",
		inTail(bytes.Repeat(frame(strings.Repeat("[", 1<<20)+"\n"), 2)):                                "expands to more than",
		(&reference{sealed: slices.Repeat([]string{strings.Repeat("0", 32)}, maxSegments+1)}).String(): "more than 4096 segments",
	} {
		if _, err := s.load(value, Loaded{}); !errors.Is(err, ErrDamaged) || !strings.Contains(err.Error(), words) {
			t.Errorf("%.40s: got %v, want %q", value, err, words)
		}
	}
}
