package config

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"time"
	"unicode/utf8"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
)

// DatabaseKeys are the keys of the config map that name a database.
var DatabaseKeys = []string{"persistence", "synchronization"}

// Connection says how to reach a database. Exactly one of PostgreSQL and MySQL is set.
type Connection struct {
	PostgreSQL     *PostgreSQL `json:"postgresql"`
	MySQL          *MySQL      `json:"mysql"`
	Pool           Pool        `json:"connectionPool"`
	TimeoutSeconds int         `json:"connectionTimeoutSeconds"`
	SkipMigration  bool        `json:"skipMigration"`
	// Reconnection has no effect, since the controller never gives a database up.
	Reconnection map[string]float64 `json:"reconnectionConfig"`
}

// Server is what both kinds of database have. Its Secrets are in the controller's namespace.
type Server struct {
	Host     string `json:"host"`
	Port     int    `json:"port"`
	Database string `json:"database"`
	// TableName names the table of offloaded nodes.
	TableName string                   `json:"tableName"`
	User      corev1.SecretKeySelector `json:"userNameSecret"`
	Password  corev1.SecretKeySelector `json:"passwordSecret"`
}

// PostgreSQL may take a cloud's token in place of the password.
type PostgreSQL struct {
	Server

	SSL        *bool  `json:"ssl"`
	SSLMode    string `json:"sslMode"`
	AzureToken struct {
		Enabled bool   `json:"enabled"`
		Scope   string `json:"scope"`
	} `json:"azureToken"`
	AWSToken struct {
		Enabled bool   `json:"enabled"`
		Region  string `json:"region"`
	} `json:"awsRDSToken"`
}

// MySQL also stands for MariaDB.
type MySQL struct {
	Server

	// Options are the parameters of the driver's DSN.
	Options map[string]string `json:"options"`
}

// Pool limits the connections to one database. Zero means the default.
type Pool struct {
	MaxIdle  int      `json:"maxIdleConns"`
	MaxOpen  int      `json:"maxOpenConns"`
	Lifetime Duration `json:"connMaxLifetime"`
}

// Server returns the one that is set.
func (c *Connection) Server() *Server {
	if c.PostgreSQL != nil {
		return &c.PostgreSQL.Server
	}
	return &c.MySQL.Server
}

// Timeout bounds the opening of a connection.
func (c *Connection) Timeout() time.Duration { return time.Duration(c.TimeoutSeconds) * time.Second }

// Persistence is the database of archived workflows and offloaded nodes.
type Persistence struct {
	Connection

	ClusterName string `json:"clusterName"`
	Offload     bool   `json:"nodeStatusOffLoad"`
	Archive     bool   `json:"archive"`
	// ArchiveTTL is zero to keep everything.
	ArchiveTTL    Duration              `json:"archiveTTL"`
	LabelSelector *metav1.LabelSelector `json:"archiveLabelSelector"`
	// Selector is LabelSelector, parsed.
	Selector labels.Selector `json:"-"`
}

// Synchronization is the database of the locks that controllers share.
type Synchronization struct {
	Connection

	ControllerName  string `json:"controllerName"`
	LimitTable      string `json:"limitTableName"`
	StateTable      string `json:"stateTableName"`
	ControllerTable string `json:"controllerTableName"`
	LockTable       string `json:"lockTableName"`

	PollSeconds      int `json:"pollSeconds"`
	HeartbeatSeconds int `json:"heartbeatSeconds"`
	InactiveSeconds  int `json:"inactiveControllerSeconds"`

	// EnableAPI is for Argo's server. A limit is read for each grant, whatever LimitCacheSeconds allows.
	EnableAPI         bool `json:"enableAPI"`
	LimitCacheSeconds int  `json:"semaphoreLimitCacheSeconds"`
}

func readPersistence(r *reading) error {
	p := &Persistence{}
	if err := tolerantly(r, p); err != nil {
		return err
	}
	if p.PostgreSQL == nil && p.MySQL == nil && !p.Archive && !p.Offload {
		return nil // what a chart renders with the feature off
	}
	if err := p.complete(); err != nil {
		return err
	}
	server := p.Server()
	server.TableName = cmp.Or(server.TableName, "argo_workflows")
	p.ClusterName = cmp.Or(p.ClusterName, "default")
	var err error
	if p.Selector, err = metav1.LabelSelectorAsSelector(cmp.Or(p.LabelSelector, &metav1.LabelSelector{})); err != nil {
		return fmt.Errorf("archiveLabelSelector: %w", err)
	}
	r.config.Persistence = p
	return cmp.Or(checkTable("tableName", server.TableName), checkShortName("clusterName", p.ClusterName))
}

func readSynchronization(r *reading) error {
	s := &Synchronization{}
	if err := tolerantly(r, s); err != nil {
		return err
	}
	if err := s.complete(); err != nil {
		return err
	}
	s.LimitTable = cmp.Or(s.LimitTable, "sync_limit")
	s.StateTable = cmp.Or(s.StateTable, "sync_state")
	s.ControllerTable = cmp.Or(s.ControllerTable, "sync_controller")
	s.LockTable = cmp.Or(s.LockTable, "sync_lock")
	s.PollSeconds = cmp.Or(s.PollSeconds, 10)
	s.HeartbeatSeconds = cmp.Or(s.HeartbeatSeconds, 60)
	s.InactiveSeconds = cmp.Or(s.InactiveSeconds, 600)
	if min(s.PollSeconds, s.HeartbeatSeconds, s.InactiveSeconds) < 0 {
		return errors.New("pollSeconds, heartbeatSeconds and inactiveControllerSeconds must not be negative")
	}
	r.config.Synchronization = s
	return cmp.Or(checkShortName("controllerName", s.ControllerName),
		checkTable("limitTableName", s.LimitTable), checkTable("stateTableName", s.StateTable),
		checkTable("controllerTableName", s.ControllerTable), checkTable("lockTableName", s.LockTable))
}

var sslModes = []string{"disable", "allow", "prefer", "require", "verify-ca", "verify-full"}

// complete checks a connection, and fills in its defaults.
func (c *Connection) complete() error {
	if (c.PostgreSQL == nil) == (c.MySQL == nil) {
		return errors.New("set exactly one of postgresql and mysql")
	}
	c.TimeoutSeconds = cmp.Or(c.TimeoutSeconds, 5)
	server, kind, needsPassword := c.Server(), "mysql", true
	if pg := c.PostgreSQL; pg != nil {
		kind, needsPassword = "postgresql", !pg.AzureToken.Enabled && !pg.AWSToken.Enabled
		if err := pg.complete(); err != nil {
			return fmt.Errorf("postgresql: %w", err)
		}
	}
	switch {
	case server.Host == "" || server.Database == "":
		return fmt.Errorf("%s needs a host and a database", kind)
	case server.Port < 0 || server.Port > 65535:
		return fmt.Errorf("%s.port is %d, which is no port", kind, server.Port)
	case server.User.Name == "" || server.User.Key == "":
		return fmt.Errorf("%s.userNameSecret needs a name and a key", kind)
	case needsPassword && (server.Password.Name == "" || server.Password.Key == ""):
		return fmt.Errorf("%s.passwordSecret needs a name and a key", kind)
	case c.TimeoutSeconds < 0:
		return errors.New("connectionTimeoutSeconds must not be negative")
	}
	return nil
}

func (p *PostgreSQL) complete() error {
	asked := p.SSL != nil && *p.SSL
	switch {
	case asked:
		p.SSLMode = cmp.Or(p.SSLMode, "prefer")
	case p.SSL == nil: // it falls back, so it reaches every server that Argo does with no TLS
		p.SSLMode = "prefer"
	default:
		p.SSLMode = "disable"
	}
	switch {
	case !slices.Contains(sslModes, p.SSLMode):
		return fmt.Errorf("sslMode is %q, and must be one of %q", p.SSLMode, sslModes)
	case p.AzureToken.Enabled && p.AWSToken.Enabled:
		return errors.New("enable azureToken or awsRDSToken, not both")
	case p.AWSToken.Enabled && !asked:
		return errors.New("awsRDSToken needs ssl: true")
	case p.AzureToken.Enabled && !asked:
		p.SSLMode = "require" // a token never travels in the clear
	}
	return nil
}

// A table's name goes into statements as it is, so it must be a plain one. An index adds three characters to it.
var tableName = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]{0,59}$`)

func checkTable(field, name string) error {
	if !tableName.MatchString(name) {
		return fmt.Errorf("%s is %q, and must be at most 60 letters, digits and '_', with no digit first", field, name)
	}
	return nil
}

func checkShortName(field, name string) error {
	const width = 64 // of its column
	if utf8.RuneCountInString(name) > width {
		return fmt.Errorf("%s has more than %d characters", field, width)
	}
	return nil
}
