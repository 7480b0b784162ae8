package localcluster

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/tiphys-io/tiphys/controller"
	"github.com/tiphys-io/tiphys/internal/localcluster/node"
	"github.com/tiphys-io/tiphys/internal/localcluster/sandbox"
	"github.com/tiphys-io/tiphys/internal/localcluster/standin"
	"github.com/tiphys-io/tiphys/internal/protocol/execapi"
)

// imageUser is the user of the executor's and the agent's real images.
const imageUser = 65532

func nodeDir(dir string) string { return filepath.Join(dir, "node") }

// newNode makes this program the executor's and the agent's image, so that neither is pulled.
func newNode(opts Options, settings controller.Options, interceptor *standin.Interceptor) (*node.Node, error) {
	if opts.Dir == "" {
		return nil, errors.New("the cluster needs a data directory")
	}
	self, err := os.Executable()
	if err != nil {
		return nil, fmt.Errorf("find this program, which steps run as their executor: %w", err)
	}
	var loader *sandbox.Loader
	if opts.Pull != nil {
		if loader, err = sandbox.NewLoader(self, execapi.Executable); err != nil {
			const advice = "which a build with CGO_ENABLED=0 does not need"
			return nil, fmt.Errorf("prepare this program to run inside images, %s: %w", advice, err)
		}
	}
	info, err := os.Stat(self)
	if err != nil {
		return nil, err
	}
	user := uint32(imageUser)
	if info.Mode()&0o005 != 0o005 { // no other user could run it
		user = 0
	}
	image := func(program string) node.Image {
		programs := map[string]string{"/" + program: self}
		programs["/"+execapi.Executable] = self // it is in both
		return node.Image{Programs: programs, Entrypoint: []string{"/" + program}, User: user}
	}
	options := node.Options{
		Dir:        nodeDir(opts.Dir),
		Hide:       []string{opts.Dir},
		Unconfined: opts.Unconfined,
		WholeLogs:  opts.WholeLogs,
		Images: map[string]node.Image{
			settings.ExecutorImage: image(execapi.Executable),
			settings.AgentImage:    image(execapi.AgentExecutable),
		},
		Pull:   opts.Pull,
		Loader: loader,
	}
	if interceptor.Decider != nil {
		options.StandIn = interceptor.Pod
	}
	return node.New(options)
}
