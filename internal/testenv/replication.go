package testenv

import (
	"errors"
	"fmt"
	"net"
)

// StartPrimary starts a server that replicas can follow.
func StartPrimary(t T, kind Kind, args ...string) *SQL {
	if kind == Postgres {
		return StartSQL(t, kind, args...)
	}
	return StartSQL(t, kind, append([]string{binaryLog, "--binlog-format=ROW"}, args...)...)
}

// StartReplica starts a read-only server that follows the primary at addr.
func StartReplica(t T, kind Kind, addr string) *SQL {
	if kind == Postgres {
		host, port, _ := net.SplitHostPort(addr)
		s := newSQL(t, kind, nil)
		s.run(find(t, string(kind), "pg_basebackup", nil), "-D", "data", "-R", "-c", "fast", "--no-sync", "-U", "root", "-h", host, "-p", port)
		s.launch()
		return s
	}
	s := StartSQL(t, kind, "--read-only")
	s.follow(t, addr)
	return s
}

// StartTwoPrimaries starts two writable MySQL or MariaDB servers that replicate to each other.
func StartTwoPrimaries(t T, kind Kind) (a, b *SQL) {
	a, b = StartPrimary(t, kind), StartPrimary(t, kind)
	a.follow(t, b.Addr)
	b.follow(t, a.Addr)
	return a, b
}

func (s *SQL) follow(t T, addr string) {
	host, port, _ := net.SplitHostPort(addr)
	change := "CHANGE MASTER TO MASTER_HOST='%s', MASTER_PORT=%s, MASTER_USER='root'"
	if s.Kind == MySQL {
		change = "CHANGE REPLICATION SOURCE TO SOURCE_HOST='%s', SOURCE_PORT=%s, SOURCE_USER='root'"
	}
	s.Exec(t, fmt.Sprintf(change, host, port), "START REPLICA")
}

// AwaitReplicas waits until the replicas have all that s has committed so far.
func (s *SQL) AwaitReplicas(t T, replicas ...*SQL) {
	t.Helper()
	marker := fmt.Sprint("caught_up", serial.Add(1))
	s.Exec(t, "CREATE TABLE "+marker+" (n INT)")
	for _, replica := range replicas {
		WaitUntil(t, "replication", func() error {
			_, err := replica.Admin.Exec("SELECT n FROM " + marker)
			return err
		})
	}
}

// AcknowledgeSynchronously makes each later commit on s wait until replica has received it. It is for MySQL and PostgreSQL.
func (s *SQL) AcknowledgeSynchronously(t T, replica *SQL) {
	t.Helper()
	query := "SELECT COUNT(*) FROM pg_stat_replication WHERE sync_state = 'sync'"
	if s.Kind == Postgres {
		s.Exec(t, "ALTER SYSTEM SET synchronous_standby_names = '*'", "SELECT pg_reload_conf()")
	} else {
		s.Exec(t, "INSTALL PLUGIN rpl_semi_sync_source SONAME 'semisync_source.so'",
			"SET GLOBAL rpl_semi_sync_source_timeout = 600000", "SET GLOBAL rpl_semi_sync_source_enabled = 1")
		replica.Exec(t, "INSTALL PLUGIN rpl_semi_sync_replica SONAME 'semisync_replica.so'",
			"STOP REPLICA", "SET GLOBAL rpl_semi_sync_replica_enabled = 1", "START REPLICA")
		query = "SELECT variable_value FROM performance_schema.global_status WHERE variable_name = 'Rpl_semi_sync_source_clients'"
	}
	WaitUntil(t, "a synchronous replica", func() error {
		var replicaCount int
		if err := s.Admin.QueryRow(query).Scan(&replicaCount); err != nil || replicaCount > 0 {
			return err
		}
		return errors.New("no replica acknowledges commits")
	})
}

// Promote makes a replica writable.
func (s *SQL) Promote(t T) {
	if s.Kind == Postgres {
		s.Exec(t, "SELECT pg_promote()")
	} else {
		s.Exec(t, "STOP REPLICA", "RESET REPLICA ALL", "SET GLOBAL read_only = 0")
		s.command = append(s.command, "--read-only=OFF") // for its next start
	}
}
