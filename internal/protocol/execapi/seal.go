package execapi

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
)

// A report that passes through a log is encrypted, since log collectors serve more people than may read the pod.

const (
	keySize = 16
	// lineSize is well below the 16 KiB at which runtimes break a line.
	lineSize = 4000
	maxLines = maxPayload*4/3/lineSize + 2
)

// seal encrypts a compressed report with a new key.
func seal(compressed []byte) (key string, lines []string) {
	secret := make([]byte, keySize)
	_, _ = rand.Read(secret) // it never fails
	key = alphabet.EncodeToString(secret)
	gcm, _ := newCipher(key) // the key is valid
	lines = split(alphabet.EncodeToString(gcm.Seal(nil, nil, compressed, nil)), lineSize)
	for i := range lines {
		lines[i] += "\n"
	}
	return key, lines
}

// unseal returns the payload that seal put in so many lines.
func unseal(key string, lines int, log []byte) ([]byte, error) {
	gcm, err := newCipher(key)
	if err != nil {
		return nil, errMalformed
	}
	pieces := strings.Fields(string(log))
	if len(pieces) < lines {
		return nil, fmt.Errorf("the log lacks %d of its %d parts", lines-len(pieces), lines)
	}
	data, err := alphabet.DecodeString(strings.Join(pieces, ""))
	if err == nil {
		data, err = gcm.Open(nil, nil, data, nil)
	}
	if err != nil {
		return nil, errors.New("its parts in the log were altered")
	}
	return decompress(data, maxPayload)
}

func newCipher(key string) (cipher.AEAD, error) {
	secret, keyErr := alphabet.DecodeString(key)
	block, err := aes.NewCipher(secret)
	if err := errors.Join(keyErr, err); err != nil {
		return nil, err
	}
	return cipher.NewGCMWithRandomNonce(block)
}
