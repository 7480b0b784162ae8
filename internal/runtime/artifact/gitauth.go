package artifact

import (
	"cmp"
	_ "embed"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/go-git/go-git/v5/plumbing/transport"
	githttp "github.com/go-git/go-git/v5/plumbing/transport/http"
	gitssh "github.com/go-git/go-git/v5/plumbing/transport/ssh"
	"golang.org/x/crypto/ssh"

	"github.com/tiphys-io/tiphys/internal/protocol/artifactcreds"
	"github.com/tiphys-io/tiphys/workflow"
)

// publicHosts are the SSH host keys that the large git hosts publish.
//
//go:embed known_hosts
var publicHosts []byte

// authenticate may write to dir. It returns nil for a repository that needs no credentials.
func (c *checkout) authenticate(dir string) (transport.AuthMethod, error) {
	l := c.location
	secrets := &secretReader{mover: c.mover}
	if c.endpoint.Protocol != "ssh" {
		user := secrets.line("git.usernameSecret", l.UsernameSecret)
		password := secrets.line("git.passwordSecret", l.PasswordSecret)
		if user == "" && password == "" {
			return nil, secrets.err
		}
		c.mover.hidden.AddBasic(user, password)
		return &githttp.BasicAuth{Username: user, Password: password}, secrets.err
	}
	key := secrets.exact("git.sshPrivateKeySecret", l.SSHPrivateKeySecret)
	if key == "" {
		return nil, cmp.Or(secrets.err, errors.New("an SSH URL needs git.sshPrivateKeySecret"))
	}
	signer, err := ssh.ParsePrivateKey([]byte(key))
	if err != nil {
		return nil, fmt.Errorf("git.sshPrivateKeySecret: %w", err)
	}
	auth := &gitssh.PublicKeys{User: cmp.Or(c.endpoint.User, "git"), Signer: signer}
	if l.InsecureIgnoreHostKey {
		auth.HostKeyCallback = ssh.InsecureIgnoreHostKey()
		return auth, nil
	}
	return auth, c.trustKnownHosts(auth, dir)
}

// trustKnownHosts takes the hosts from the key's Secret, from the usual files and from publicHosts.
func (c *checkout) trustKnownHosts(auth *gitssh.PublicKeys, dir string) error {
	secret := c.location.SSHPrivateKeySecret.Name
	listed, err := c.mover.Secret(secret, workflow.KnownHostsKey)
	if err != nil && !errors.Is(err, artifactcreds.ErrNoSecret) {
		return err
	}
	file := filepath.Join(dir, workflow.KnownHostsKey)
	if err := os.WriteFile(file, slices.Concat(listed, []byte("\n"), publicHosts), 0o600); err != nil {
		return err
	}
	advice := fmt.Sprintf("list the server in the key %s of Secret %q, or set git.insecureIgnoreHostKey",
		workflow.KnownHostsKey, secret)
	known, err := gitssh.NewKnownHostsDb(append([]string{file}, usualKnownHosts()...)...)
	if err != nil {
		return fmt.Errorf("%s: %w", advice, err)
	}
	auth.HostKeyCallback = known.HostKeyCallback()
	port := strconv.Itoa(cmp.Or(c.endpoint.Port, gitssh.DefaultPort))
	auth.HostKeyAlgorithms = known.HostKeyAlgorithms(net.JoinHostPort(c.endpoint.Host, port))
	if len(auth.HostKeyAlgorithms) == 0 {
		return errors.New("the server's host key is not known: " + advice)
	}
	return nil
}

// usualKnownHosts returns the files that the library reads by default. They need not exist.
func usualKnownHosts() []string {
	if files := filepath.SplitList(os.Getenv("SSH_KNOWN_HOSTS")); len(files) > 0 {
		return files
	}
	return []string{filepath.Join(os.Getenv("HOME"), ".ssh", "known_hosts"), "/etc/ssh/ssh_known_hosts"}
}
