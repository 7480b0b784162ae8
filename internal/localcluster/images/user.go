package images

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"os"

	securejoin "github.com/cyphar/filepath-securejoin"
	"github.com/moby/sys/user"

	"github.com/tiphys-io/tiphys/internal/localcluster/sandbox"
)

// LookUpUser finds a user and a group, each given by name or by number, in the image's own files.
// An empty user is root, and an empty group is the user's. A number needs no entry.
func (i *Image) LookUpUser(name, group string) (_ sandbox.User, home string, _ error) {
	passwd, groups := i.readFile("/etc/passwd"), i.readFile("/etc/group")
	// The user is looked up alone, because GetExecUser drops the supplementary groups when it is given a group.
	account, err := user.GetExecUser(name, nil, bytes.NewReader(passwd), bytes.NewReader(groups))
	if errors.Is(err, user.ErrNoPasswdEntries) {
		err = fmt.Errorf("user %q is not in the image's /etc/passwd", name)
	}
	if err != nil {
		return sandbox.User{}, "", err
	}
	found := sandbox.User{UID: uint32(account.Uid), GID: uint32(account.Gid)}
	for _, gid := range account.Sgids {
		found.Groups = append(found.Groups, uint32(gid))
	}
	if group != "" {
		gids, err := user.GetAdditionalGroups([]string{group}, bytes.NewReader(groups))
		if err != nil {
			return sandbox.User{}, "", fmt.Errorf("group %q is not in the image's /etc/group", group)
		}
		found.GID = uint32(gids[0])
	}
	return found, cmp.Or(account.Home, "/"), nil
}

// readFile returns nil unless the image has a regular file of that name. Links resolve inside the image.
func (i *Image) readFile(name string) []byte {
	file, err := securejoin.SecureJoin(i.Root, name)
	if err != nil {
		return nil
	}
	if info, err := os.Stat(file); err != nil || !info.Mode().IsRegular() {
		return nil
	}
	data, _ := os.ReadFile(file)
	return data
}
