package images

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	securejoin "github.com/cyphar/filepath-securejoin"

	"github.com/tiphys-io/tiphys/internal/cluster/sandbox"
)

// The fields of /etc/passwd and /etc/group.
const (
	nameField    = 0
	idField      = 2
	groupField   = 3
	membersField = 3
	homeField    = 5
)

// LookUpUser finds a user and a group, each given by name or by number, in the image's own files.
// An empty user is root, and an empty group is the user's. A number needs no entry.
func (i *Image) LookUpUser(user, group string) (_ sandbox.User, home string, _ error) {
	account, uid, err := find(i.table("/etc/passwd", homeField), cmp.Or(user, "0"))
	if err != nil {
		return sandbox.User{}, "", fmt.Errorf("user %w in the image's /etc/passwd", err)
	}
	found, groups := sandbox.User{UID: uid}, i.table("/etc/group", membersField)
	if account != nil {
		group, home = cmp.Or(group, account[groupField]), account[homeField]
		for _, entry := range groups {
			if gid, ok := parseID(entry[idField]); ok && slices.Contains(strings.Split(entry[membersField], ","), account[nameField]) {
				found.Groups = append(found.Groups, gid)
			}
		}
	}
	if _, found.GID, err = find(groups, cmp.Or(group, "0")); err != nil {
		return sandbox.User{}, "", fmt.Errorf("group %w in the image's /etc/group", err)
	}
	return found, cmp.Or(home, "/"), nil
}

// find returns the entry, which a number may lack, and the ID that key stands for.
func find(table [][]string, key string) ([]string, uint32, error) {
	number, isNumber := parseID(key)
	for _, entry := range table {
		if id, ok := parseID(entry[idField]); ok && (isNumber && id == number || !isNumber && entry[nameField] == key) {
			return entry, id, nil
		}
	}
	if !isNumber {
		return nil, 0, fmt.Errorf("%q is not", key)
	}
	return nil, number, nil
}

func parseID(text string) (uint32, bool) {
	id, err := strconv.ParseUint(text, 10, 31)
	return uint32(id), err == nil
}

// table returns the lines of a file that reach lastField, split into fields. Many images lack the file.
func (i *Image) table(name string, lastField int) (entries [][]string) {
	file, err := securejoin.SecureJoin(i.Root, name)
	if err != nil {
		return nil
	}
	if info, err := os.Stat(file); err != nil || !info.Mode().IsRegular() {
		return nil
	}
	data, _ := os.ReadFile(file)
	for line := range strings.Lines(string(data)) {
		if fields := strings.Split(strings.TrimSpace(line), ":"); len(fields) > lastField {
			entries = append(entries, fields)
		}
	}
	return entries
}
