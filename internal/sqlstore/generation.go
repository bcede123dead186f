package sqlstore

import (
	"database/sql"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/gorm-idgen/idgen/internal/backend"
	"github.com/gorm-idgen/idgen/strategies"
)

// LostInstanceID is recorded for a row that must be recovered. No server has it.
const LostInstanceID = "lost"

// A Generation is a server instance together with the identity of a physical table. No commit is lost
// within one generation, so a row that records the current one shows all that was issued from it.
type Generation struct {
	Server Server
	Table  TableIdentity
}

// IsCurrent reports whether a row that records instanceID and table belongs to g. A part that was
// never recorded, as in a row that the user inserted, is no sign of a loss.
func (g Generation) IsCurrent(instanceID string, table TableIdentity) bool {
	isSameInstance := instanceID == "" || g.Server.Continues(instanceID)
	return isSameInstance && !g.Table.IsRecreatedSince(table)
}

// Server is what a database reports about itself.
type Server struct {
	// InstanceID names the server and its start time, so a restart or a failover changes it. On MySQL
	// it is "id:number", where the low 32 bits of the number are the start in Unix seconds, plus one
	// for every 2^24 calls of UUID_SHORT since.
	InstanceID string
	NowMillis  int64 // Unix time
	origin
}

// An origin is what MySQL's InstanceID does not tell exactly.
type origin struct {
	started int64  // Unix seconds
	Cluster string // of Galera, or empty
}

// Describe fails unless writes on this connection will last.
func (c Conn) Describe() (Server, error) {
	server, err := c.describe()
	known := c.Store.Status == ""
	if !known {
		server.origin, known = c.servers.findOrigin(server.InstanceID)
	}
	for tries := 0; err == nil && !known; tries++ {
		if tries == 5 {
			return server, ErrReadWriteSplit
		}
		server, known, err = c.readOrigin(server)
	}
	if err != nil {
		return server, err
	}
	return server, c.servers.recordServer(server)
}

// ErrReadWriteSplit says that statements on one connection seem to reach different servers.
var ErrReadWriteSplit = fmt.Errorf("%w: reads and writes do not reach the same server (connect the store to the primary itself, not through a proxy that sends SELECT to a replica)", strategies.ErrMisconfigured)

func (c Conn) describe() (server Server, err error) {
	var readOnly, isStatementFormat bool
	err = c.Query(c.Store.Describe, nil, Into(&server.InstanceID, &server.NowMillis, &readOnly, &isStatementFormat))
	switch {
	case readOnly:
		err = errors.New("the server is read-only (connect the store to the primary, not to a replica or to a proxy that sends SELECT to one)")
	case isStatementFormat:
		err = fmt.Errorf("%w: with binlog_format=STATEMENT no reservation reaches a replica (set it to ROW or MIXED)", strategies.ErrMisconfigured)
	}
	return server, err
}

// readOrigin asks MySQL for its uptime, and describes it again. It reports false if that must be
// repeated.
func (c Conn) readOrigin(before Server) (after Server, ok bool, err error) {
	status := map[string]string{}
	if err = c.Query(c.Store.Status, nil, func(rows *sql.Rows) error {
		var name, value string
		err := rows.Scan(&name, &value)
		status[name] = value
		return err
	}); err != nil {
		return before, false, err
	}
	// Two instances that start in one second would look alike, so a server's first second is waited out.
	uptime, _ := strconv.ParseUint(status["Uptime"], 10, 64)
	if uptime == 0 {
		err = backend.Sleep(c.Context, time.Duration(1000-before.NowMillis%1000)*time.Millisecond)
	}
	if err == nil {
		after, err = c.describe()
	}
	after.origin = origin{after.NowMillis/1000 - int64(uptime), status["wsrep_cluster_state_uuid"]}
	if strings.Trim(after.Cluster, "0-") == "" {
		after.Cluster = ""
	}
	return after, uptime != 0 && after.InstanceID == before.InstanceID && after.NowMillis/1000 == before.NowMillis/1000, err
}

// Continues reports whether the server surely has every commit that was made under recordedID.
func (s Server) Continues(recordedID string) bool {
	if recordedID == s.InstanceID {
		return true
	}
	id, second, valid := parseInstanceID(recordedID)
	ownID, ownSecond, isMySQL := parseInstanceID(s.InstanceID)
	if !valid || !isMySQL || second < s.started {
		return false
	}
	// A node of Galera that was up when the recorded node started has seen all of its commits. A
	// single server's number has only been moved on by calls of UUID_SHORT.
	return s.Cluster != "" || id == ownID && second <= ownSecond
}

// InstanceIDToRecord returns what a row that has recordedID should record now.
func (s Server) InstanceIDToRecord(recordedID string) string {
	if s.Cluster != "" && s.Continues(recordedID) {
		return recordedID // the youngest node's, which all others continue
	}
	return s.InstanceID
}

func parseInstanceID(recordedID string) (id, second int64, ok bool) {
	_, err := fmt.Sscanf(recordedID, "%d:%d", &id, &second)
	return id, second % (1 << 32), err == nil
}

// identity is the same for all connections that share one copy of the data.
func (s Server) identity() string {
	id, _, isMySQL := parseInstanceID(s.InstanceID)
	switch {
	case s.Cluster != "":
		return s.Cluster
	case isMySQL:
		return fmt.Sprint(id, ":", s.started)
	}
	return s.InstanceID
}
