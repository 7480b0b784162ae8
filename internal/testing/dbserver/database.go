package dbserver

import (
	"context"
	"crypto/rand"
	"database/sql"
	"fmt"
	"net"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// A Database is one on a Server, at 127.0.0.1. It has a user of the same name, who has no rights outside it.
type Database struct {
	Name, Password string
	Port           int

	server *Server
}

// Create makes an empty database.
func (s *Server) Create(ctx context.Context) (*Database, error) {
	d := &Database{Name: fmt.Sprintf("argo%d", s.databases.Add(1)), Port: s.port, server: s}
	if err := s.administer(ctx, s.program.creation(d.Name)...); err != nil {
		return nil, err
	}
	return d, d.Rotate(ctx)
}

// Rotate gives the user a new password. Open connections stay open.
func (d *Database) Rotate(ctx context.Context) error {
	d.Password = rand.Text()
	return d.server.administer(ctx, fmt.Sprintf(d.server.program.setPassword, d.Name, d.Password))
}

// Open returns a pool of the user's connections. It goes past any Proxy.
func (d *Database) Open() (*sql.DB, error) {
	return sql.Open(d.server.program.driver, fmt.Sprintf(d.server.program.source, d.Name, d.Password, d.server.address()))
}

func (s *Server) address() string { return net.JoinHostPort("127.0.0.1", strconv.Itoa(s.port)) }

// Secret returns the one that Connection names.
func (d *Database) Secret(namespace string) *corev1.Secret {
	return &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: d.secretName(), Namespace: namespace},
		Data:       map[string][]byte{"username": []byte(d.Name), "password": []byte(d.Password)},
	}
}

func (d *Database) secretName() string { return string(d.server.Kind) + "-" + d.Name }

// Connection returns the line of YAML that names the database under `persistence` or `synchronization` in a config map.
func (d *Database) Connection() string {
	const format = "%s: {host: 127.0.0.1, port: %d, database: %s, tableName: argo_workflows, " +
		"userNameSecret: {name: %[4]s, key: username}, passwordSecret: {name: %[4]s, key: password}}\n"
	return fmt.Sprintf(format, d.server.program.section, d.Port, d.Name, d.secretName())
}
