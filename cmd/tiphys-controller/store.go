package main

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/url"
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/client-go/rest"

	"github.com/tiphys-io/tiphys/internal/config"
	"github.com/tiphys-io/tiphys/internal/store"
)

// byteSize is a flag's value, written as a Kubernetes quantity.
type byteSize int64

func (b *byteSize) Type() string { return "size" }

func (b *byteSize) String() string {
	return resource.NewQuantity(int64(*b), resource.BinarySI).String()
}

func (b *byteSize) Set(text string) error {
	quantity, err := resource.ParseQuantity(text)
	if err != nil || quantity.Sign() < 0 || quantity.CmpInt64(quantity.Value()) != 0 {
		return fmt.Errorf("want a whole number of bytes such as 500Mi or 10Gi, not %q", text)
	}
	*b = byteSize(quantity.Value())
	return nil
}

func addStoreFlags(set *pflag.FlagSet, o *store.Options) {
	o.MaxSize = 10 << 30
	o.Quota = 100 << 30
	set.StringVar(&o.Dir, "packages-dir", "", "host the built-in store, in this directory")
	set.StringVar(&o.S3.URL, "packages-s3", "", "host the built-in store, in this bucket: http[s]://host[:port]/bucket[/prefix]")
	set.StringVar(&o.S3.Region, "packages-s3-region", "", "region of that bucket (default: ask the service)")
	set.StringVar(&o.Address, "store-address", ":2747", "where to serve the store")
	set.StringVar(&o.URL, "store-url", "",
		"where pods reach the store (default: the Service tiphys-store in the controller's namespace, at the port of --store-address)")
	set.StringVar(&o.TLSDir, "store-tls-dir", "",
		"serve the store with the tls.crt, tls.key and perhaps ca.crt in this directory (default: a certificate of its own)")
	set.StringVar((*string)(&o.PlainHTTP), "store-plain-http", string(store.PlainAuto),
		"whether a store with its own certificate also serves plain HTTP: auto, allow or refuse")
	set.TimeVar(&o.InheritBefore, "store-inherit-before", time.Time{}, []string{time.RFC3339},
		"after a restore: namespaces created before this time get what was last stored under their names")
	set.Var((*byteSize)(&o.MaxSize), "store-max-size", "largest package or artifact; 0 for no limit")
	set.Var((*byteSize)(&o.Quota), "store-namespace-quota", "most that one namespace may store; 0 for no limit")
}

func addHistoryFlags(set *pflag.FlagSet, f *flags) {
	h := &f.options.History
	set.BoolVar(&f.serveArchive, "serve-archive", false, "serve the archive at --store-address, even with no built-in store")
	set.BoolVar(&f.history, "history", true, "with --packages-dir, keep records and logs of workflows there")
	set.Var((*config.Duration)(&h.TTL), "history-ttl", "how long that history keeps a record, and its artifacts; 0 for ever")
	set.Var((*byteSize)(&h.LogSize), "history-log-size", "how much of the end of each container's log it keeps; 0 for none")
	set.Var((*byteSize)(&h.LogQuota), "history-log-quota", "most that all its logs may take, compressed; 0 for no limit")
}

// resolveStore completes the store's options, or returns nil if none is wanted.
func (f *flags) resolveStore(cluster *rest.Config, namespace string) (*store.Options, error) {
	options := f.store
	switch {
	case options.Dir != "" && options.S3.URL != "":
		return nil, errors.New("pass --packages-dir or --packages-s3, not both")
	case options.Dir != "" || options.S3.URL != "":
	case f.serveArchive:
		options.HistoryOnly = true
	case options.URL != "" || options.TLSDir != "" || options.S3.Region != "":
		return nil, errors.New("the store's flags need --packages-dir or --packages-s3")
	default:
		return nil, nil
	}
	_, port, err := net.SplitHostPort(options.Address)
	if err != nil {
		return nil, fmt.Errorf("--store-address: %w", err)
	}
	if !slices.Contains([]store.PlainHTTP{store.PlainAuto, store.PlainAllow, store.PlainRefuse}, options.PlainHTTP) {
		return nil, fmt.Errorf("--store-plain-http %q: want auto, allow or refuse", options.PlainHTTP)
	}
	if options.URL != "" && options.PlainHTTP == store.PlainAuto {
		options.PlainHTTP = store.PlainAllow // the URL may be that of a proxy which ends TLS
	}
	options.URL = cmp.Or(options.URL, "https://tiphys-store."+namespace+".svc:"+port)
	address, err := url.Parse(options.URL)
	mayBePlain := options.TLSDir == "" && options.PlainHTTP != store.PlainRefuse
	if err != nil || address.Host == "" || address.Scheme != "https" && (address.Scheme != "http" || !mayBePlain) {
		return nil, fmt.Errorf("--store-url %q: want https://host[:port]", options.URL)
	}
	options.SelfSigned = options.TLSDir == ""
	options.Cluster = cluster
	options.Namespace = namespace
	options.Pod = ownPod()
	return &options, nil
}

// ownPod returns the name of the pod that the controller runs in, or "".
func ownPod() string {
	if os.Getenv("KUBERNETES_SERVICE_HOST") == "" {
		return ""
	}
	return cmp.Or(os.Getenv("POD_NAME"), os.Getenv("HOSTNAME"))
}

// newClaimVolumeCommand serves an init container, since the image has no chown.
func newClaimVolumeCommand() *cobra.Command {
	var user, group int
	command := &cobra.Command{
		Use:   "claim-volume DIR",
		Short: "Hand a new volume to the controller's user, where Kubernetes does not apply fsGroup",
		Args:  cobra.ExactArgs(1),
		RunE:  func(_ *cobra.Command, args []string) error { return claimVolume(args[0], user, group) },
	}
	command.Flags().IntVar(&user, "user", 65532, "the controller's user ID")
	command.Flags().IntVar(&group, "group", 65532, "the controller's group ID")
	return command
}

// claimVolume changes the owner of the directory alone, and only if the user cannot write in it.
func claimVolume(dir string, user, group int) error {
	info, err := os.Stat(dir)
	if err != nil {
		return err
	}
	owner := info.Sys().(*syscall.Stat_t)
	mode := info.Mode().Perm()
	if int(owner.Uid) == user || int(owner.Gid) == group && mode&0o070 == 0o070 || mode&0o007 == 0o007 {
		return nil
	}
	if err := os.Chown(dir, user, group); err != nil {
		return fmt.Errorf("user %d cannot write in the volume, and it cannot be given to them: %w", user, err)
	}
	return nil
}

// withVolumeAdvice says what to do if the store did not start because it may not write in its directory.
func withVolumeAdvice(err error) error {
	if failure, ok := errors.AsType[*fs.PathError](err); !ok || !errors.Is(failure, fs.ErrPermission) {
		return err
	}
	return fmt.Errorf("%w. Kubernetes does not apply fsGroup to a hostPath or NFS volume: "+
		"give its directory to user %d, or add manifests/components/store-claim-volume", err, os.Getuid())
}
