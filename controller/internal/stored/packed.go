package stored

import (
	"bytes"
	"encoding/base64"
	"encoding/binary"
	"hash/crc32"
	"slices"

	"github.com/klauspost/compress/flate"

	"github.com/tiphys-io/tiphys/internal/kube/storedjson"
	"github.com/tiphys-io/tiphys/workflow"
)

// chunkSize is long enough, beside deflate's window of 32 KiB, to compress almost as well as all the nodes in one.
const chunkSize = 256 << 10

func sortedEntries(nodes workflow.Nodes) []storedjson.Entry {
	entries := make([]storedjson.Entry, 0, len(nodes))
	for id, node := range nodes {
		entries = append(entries, storedjson.Entry{ID: id, Node: node})
	}
	slices.SortFunc(entries, storedjson.CompareEntries)
	return entries
}

// chunk is a run of nodes, as members of a JSON object, in deflate blocks that refer to nothing before them.
type chunk struct {
	entries  []storedjson.Entry
	deflated []byte
	// length and checksum are those of the JSON.
	length   int
	checksum uint32
}

// packed is the value of compressedNodes in chunks, so that a write compresses only those that have changed. It is never changed.
type packed []chunk

// repack returns the chunks of the nodes after, given that p has those before. It returns nil if they exceed what can be stored.
func (p packed) repack(before, after workflow.Nodes, changed []string, encoder *nodeEncoder) (packed, error) {
	packer := &packer{encoder: encoder}
	if len(p) == 0 {
		err := packer.pack(sortedEntries(after))
		return packer.result(), err
	}
	// added has a key for each chunk that gains, loses or changes a node.
	added := map[int][]storedjson.Entry{}
	for _, id := range changed {
		if node := before[id]; node != nil && node != after[id] {
			i := p.find(storedjson.Entry{ID: id, Node: node})
			added[i] = slices.Clip(added[i])
		}
		if node := after[id]; node != nil && node != before[id] {
			i := p.find(storedjson.Entry{ID: id, Node: node})
			added[i] = append(added[i], storedjson.Entry{ID: id, Node: node})
		}
	}
	var run []storedjson.Entry // neighbours are packed together, so that chunks do not get ever shorter
	for i, c := range p {
		entries, isStale := added[i]
		if !isStale {
			packer.add(c)
			continue
		}
		run = append(run, entries...)
		for _, e := range c.entries {
			if after[e.ID] == e.Node {
				run = append(run, e)
			}
		}
		if _, continues := added[i+1]; !continues {
			slices.SortFunc(run, storedjson.CompareEntries)
			if err := packer.pack(slices.Compact(run)); err != nil {
				return nil, err
			}
			run = nil
		}
	}
	return packer.result(), nil
}

// find returns the index of the chunk where an entry belongs.
func (p packed) find(e storedjson.Entry) int {
	i, isFirst := slices.BinarySearchFunc(p, e, func(c chunk, e storedjson.Entry) int {
		return storedjson.CompareEntries(c.entries[0], e)
	})
	if isFirst {
		return i
	}
	return max(0, i-1)
}

// packer collects chunks, until there are too many to store.
type packer struct {
	encoder    *nodeEncoder
	compressor *flate.Writer

	chunks           packed
	length, deflated int
}

func (p *packer) full() bool { return p.length > workflow.MaxNodesSize || p.deflated > maxRequestSize }

func (p *packer) result() packed {
	if p.full() {
		return nil
	}
	return p.chunks
}

func (p *packer) add(c chunk) {
	p.chunks = append(p.chunks, c)
	p.length += c.length + len(",}")
	p.deflated += len(c.deflated)
}

func (p *packer) pack(entries []storedjson.Entry) error {
	if p.compressor == nil {
		p.compressor, _ = flate.NewWriter(nil, flate.DefaultCompression) // the level is valid
	}
	for len(entries) > 0 && !p.full() {
		text, count, err := p.encoder.members(entries, chunkSize)
		if err != nil {
			return err
		}
		var deflated bytes.Buffer
		p.compressor.Reset(&deflated)
		if _, err := p.compressor.Write(text); err != nil {
			return err
		}
		if err := p.compressor.Flush(); err != nil { // unlike Close, it lets more blocks follow
			return err
		}
		p.add(chunk{
			entries: slices.Clone(entries[:count]), deflated: slices.Clone(deflated.Bytes()),
			length: len(text), checksum: crc32.ChecksumIEEE(text),
		})
		entries = entries[count:]
	}
	return nil
}

// length is that of the nodes' JSON.
func (p packed) length() int {
	length := len("}")
	for _, c := range p {
		length += len(",") + c.length
	}
	return length
}

// value returns a JSON string: the base64 of one gzip member, since not every reader goes on to a second.
func (p packed) value() []byte {
	data := []byte{0x1f, 0x8b, 8, 0, 0, 0, 0, 0, 0, 0xff} // RFC 1952: deflate, with no name, time or system
	var checksum uint32
	// A character between chunks is a stored block of its own (RFC 1951, section 3.2.4).
	literal := func(character, isLast byte) {
		data = append(data, isLast, 1, 0, 0xfe, 0xff, character)
		checksum = crc32.Update(checksum, crc32.IEEETable, []byte{character})
	}
	separator := byte('{')
	for _, c := range p {
		literal(separator, 0)
		separator = ','
		data = append(data, c.deflated...)
		checksum = shiftCRC(checksum, c.length) ^ c.checksum
	}
	literal('}', 1)
	data = binary.LittleEndian.AppendUint32(data, checksum)
	data = binary.LittleEndian.AppendUint32(data, uint32(p.length()))
	return append(base64.StdEncoding.AppendEncode([]byte{'"'}, data), '"')
}

// shiftCRC returns what the CRC-32 of a text contributes to that of the text followed by length more bytes.
// That is its product with x^(8*length), modulo the CRC's polynomial. The highest bit stands for x^0.
func shiftCRC(checksum uint32, length int) uint32 {
	for power := uint32(1) << (31 - 8); length > 0; length >>= 1 {
		if length&1 == 1 {
			checksum = multiplyCRC(checksum, power)
		}
		power = multiplyCRC(power, power)
	}
	return checksum
}

func multiplyCRC(a, b uint32) (product uint32) {
	for ; a != 0; a <<= 1 {
		product ^= (a >> 31) * b
		b = b>>1 ^ (b&1)*crc32.IEEE
	}
	return product
}
