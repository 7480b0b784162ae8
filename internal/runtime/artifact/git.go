package artifact

import (
	"context"
	"errors"
	"fmt"
	"math"
	"path/filepath"
	"strings"
	"sync"

	"github.com/go-git/go-billy/v5/osfs"
	"github.com/go-git/go-git/v5"
	"github.com/go-git/go-git/v5/config"
	"github.com/go-git/go-git/v5/plumbing"
	"github.com/go-git/go-git/v5/plumbing/cache"
	"github.com/go-git/go-git/v5/plumbing/protocol/packp/capability"
	"github.com/go-git/go-git/v5/plumbing/transport"
	githttp "github.com/go-git/go-git/v5/plumbing/transport/http"
	"github.com/go-git/go-git/v5/storage/filesystem"
	"k8s.io/utils/ptr"

	"github.com/tiphys-io/tiphys/workflow"
)

const (
	gitCacheSize = 16 * cache.MiByte
	// gitLargeObject is the size beyond which a file is streamed out of its pack.
	gitLargeObject    = 1 << 20
	maxSubmoduleDepth = 10
)

// capabilitiesMu guards the library's global list of capabilities.
var capabilitiesMu sync.Mutex

// checkout is the driver of a git repository.
type checkout struct {
	mover    *Mover
	location *workflow.GitArtifact
	endpoint *transport.Endpoint
	auth     transport.AuthMethod
	depth    int
}

func (m *Mover) gitDriver(location *workflow.ArtifactLocation) (driver, error) {
	l := location.Git
	m.hidden.AddURL(l.Repo)
	endpoint, err := transport.NewEndpoint(l.Repo)
	if err != nil || endpoint.Protocol == "file" {
		return nil, errors.New("git.repo is not an http[s], ssh or git URL, or of the form user@host:path")
	}
	if l.SingleBranch && l.Branch == "" {
		return nil, errors.New("git.singleBranch needs git.branch")
	}
	for _, refSpec := range l.Fetch {
		if err := config.RefSpec(refSpec).Validate(); err != nil {
			return nil, fmt.Errorf("git.fetch: %q: %w", refSpec, err)
		}
	}
	return &checkout{mover: m, location: l, endpoint: endpoint, depth: int(min(ptr.Deref(l.Depth, 0), math.MaxInt32))}, nil
}

func (c *checkout) String() string {
	return "git repository " + c.endpoint.Host + "/" + strings.TrimPrefix(c.endpoint.Path, "/")
}

func (c *checkout) load(ctx context.Context, into *stagedInput) (err error) {
	if c.auth, err = c.authenticate(into.stage); err != nil {
		return err
	}
	capabilitiesMu.Lock()
	defer capabilitiesMu.Unlock()
	if host := c.endpoint.Host; strings.HasSuffix(host, "dev.azure.com") || strings.HasSuffix(host, ".visualstudio.com") {
		// Azure DevOps insists on multi_ack, which the library can do for a clone.
		usual := transport.UnsupportedCapabilities
		defer func() { transport.UnsupportedCapabilities = usual }()
		transport.UnsupportedCapabilities = []capability.Capability{capability.ThinPack}
	}
	return c.mover.retry(ctx, func() error {
		dir, err := into.restart()
		if err != nil {
			return err
		}
		return c.clone(ctx, dir)
	})
}

func gitError(doing string, err error) error {
	if err == nil || errors.Is(err, git.NoErrAlreadyUpToDate) {
		return nil
	}
	if unexpected, ok := errors.AsType[*plumbing.UnexpectedError](err); ok {
		err = unexpected.Err
	}
	if reply, ok := errors.AsType[*githttp.Err](err); ok && retryableStatus(reply.StatusCode()) {
		err = retryableError{err}
	}
	return fmt.Errorf("%s: %w", doing, networkError(err))
}

func (c *checkout) clone(ctx context.Context, dir string) error {
	l := c.location
	options := &git.CloneOptions{
		URL: l.Repo, Auth: c.auth, Depth: c.depth, InsecureSkipTLS: l.InsecureSkipTLS, NoCheckout: l.Revision != "",
	}
	if l.SingleBranch {
		options.SingleBranch = true
		options.ReferenceName = plumbing.NewBranchReferenceName(l.Branch)
	}
	storage := filesystem.NewStorageWithOptions(osfs.New(filepath.Join(dir, git.GitDirName)),
		cache.NewObjectLRU(gitCacheSize), filesystem.Options{LargeObjectThreshold: gitLargeObject})
	repository, err := git.CloneContext(ctx, storage, osfs.New(dir), options)
	if errors.Is(err, transport.ErrEmptyRemoteRepository) {
		return nil // what is left is an empty repository with its remote, as git leaves it
	}
	if err != nil {
		return gitError("cloning", err)
	}
	if len(l.Fetch) > 0 {
		if err := gitError("git.fetch", c.fetch(ctx, repository, l.Fetch...)); err != nil {
			return err
		}
	}
	if l.Revision != "" {
		if err := c.switchToRevision(ctx, repository, storage); err != nil {
			return fmt.Errorf("revision %q: %w", l.Revision, err)
		}
	}
	if l.DisableSubmodules {
		return nil
	}
	return c.addSubmodules(ctx, repository, maxSubmoduleDepth)
}

func (c *checkout) fetch(ctx context.Context, repository *git.Repository, refSpecs ...string) error {
	options := &git.FetchOptions{Auth: c.auth, Depth: c.depth, InsecureSkipTLS: c.location.InsecureSkipTLS}
	for _, refSpec := range refSpecs {
		options.RefSpecs = append(options.RefSpecs, config.RefSpec(refSpec))
	}
	return repository.FetchContext(ctx, options)
}

func (c *checkout) addSubmodules(ctx context.Context, repository *git.Repository, levels int) error {
	worktree, err := repository.Worktree()
	if err != nil {
		return err
	}
	submodules, err := worktree.Submodules()
	if err != nil {
		return fmt.Errorf(".gitmodules: %w", err)
	}
	for _, submodule := range submodules {
		if err := c.addSubmodule(ctx, submodule, levels); err != nil {
			return fmt.Errorf("submodule %q: %w", submodule.Config().Path, err)
		}
	}
	return nil
}

// addSubmodule sends the credentials to the repository's own server alone, since the repository's content chooses the URL.
func (c *checkout) addSubmodule(ctx context.Context, submodule *git.Submodule, levels int) error {
	if levels == 0 {
		return fmt.Errorf("submodules are nested more than %d deep", maxSubmoduleDepth)
	}
	if err := submodule.Init(); err != nil {
		return err
	}
	repository, err := submodule.Repository()
	if err != nil {
		return err
	}
	remote, err := repository.Remote(git.DefaultRemoteName)
	if err != nil {
		return err
	}
	endpoint, err := transport.NewEndpoint(remote.Config().URLs[0])
	if err != nil {
		return err
	}
	options := &git.SubmoduleUpdateOptions{NoFetch: c.location.InsecureSkipTLS}
	switch own := c.endpoint; {
	case endpoint.Protocol == "file":
		return errors.New("its URL is a local path")
	case endpoint.Protocol == "ssh" && own.Protocol == "ssh": // no server learns a private key
		options.Auth = c.auth
	case endpoint.Protocol == "ssh":
		return errors.New("its URL needs SSH, and the repository's does not")
	case endpoint.Protocol == own.Protocol && endpoint.Host == own.Host && endpoint.Port == own.Port:
		options.Auth = c.auth
	}
	if options.NoFetch { // the update's own fetch always checks certificates
		fetch := &git.FetchOptions{Auth: options.Auth, InsecureSkipTLS: true}
		if err := gitError("fetching", repository.FetchContext(ctx, fetch)); err != nil {
			return err
		}
	}
	if err := gitError("fetching", submodule.UpdateContext(ctx, options)); err != nil {
		return err
	}
	if repository, err = submodule.Repository(); err != nil { // afresh, to see what was fetched
		return err
	}
	return c.addSubmodules(ctx, repository, levels-1)
}
