package faults

import (
	"testing"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/gorm-idgen/idgen/internal/testenv"
)

// A faultFixture is an SQL store behind one address, with a sequenceWorkload and an insertWorkload that use it.
type faultFixture struct {
	*testing.T
	server           *testenv.SQL
	database         testenv.Database
	front            *testenv.Proxy
	sequenceWorkload *sequenceWorkload
	insertWorkload   *insertWorkload
}

func newFaultFixture(t *testing.T, server *testenv.SQL) *faultFixture {
	s := &faultFixture{T: t, server: server, database: server.NewDatabase(t), front: testenv.StartProxy(t, server.Addr)}
	db := s.database.At(s.front.Addr).Open(t)
	s.sequenceWorkload, s.insertWorkload = newSQLWorkload(t, db), newInsertWorkload(t, db)
	return s
}

// direct leads to the current server, also while the clients are cut off.
func (s *faultFixture) direct() testenv.Database { return s.database.At(s.server.Addr) }

// work has new processes join, and waits until all have had more keys.
func (s *faultFixture) work() {
	s.Helper()
	s.sequenceWorkload.join(2)
	s.insertWorkload.join(2)
	s.sequenceWorkload.progress()
	s.insertWorkload.progress()
}

// injectFault cuts the clients off while fault runs, and then sends them to s.server. Only the newest
// survivors of each kind live through it.
func (s *faultFixture) injectFault(survivors int, fault func()) {
	s.Helper()
	s.front.Point("")
	s.sequenceWorkload.retire(survivors)
	s.insertWorkload.retire(survivors)
	fault()
	s.front.Point(s.server.Addr)
	total.losses.Add(1)
	s.work()
}

// onSome runs the test on the usual databases, and in a long run on all.
func onSome(t *testing.T, test func(*testing.T, testenv.Kind), usual ...testenv.Kind) {
	if *long {
		usual = testenv.Servers
	}
	onKinds(t, usual, test)
}

func exec(t *testing.T, db *gorm.DB, statements ...string) {
	t.Helper()
	for _, statement := range statements {
		require.NoError(t, db.Exec(statement).Error, statement)
	}
}

func number(t *testing.T, db *gorm.DB, query string) (n int64) {
	t.Helper()
	require.NoError(t, db.Raw(query).Row().Scan(&n), query)
	return n
}
