package faults

import (
	"testing"

	"github.com/gorm-idgen/idgen/internal/testenv"
)

// Both replicas stop following at the same point, so each failover starts from the same counters.
func TestSQLFailoversInAChainAndBack(t *testing.T) {
	t.Parallel()
	onSome(t, func(t *testing.T, kind testenv.Kind) {
		a := testenv.StartPrimary(t, kind)
		link := testenv.StartProxy(t, a.Addr)
		b, c := testenv.StartReplica(t, kind, link.Addr), testenv.StartReplica(t, kind, link.Addr)
		s := newFaultFixture(t, a)
		s.injectFault(0, func() {
			a.AwaitReplicas(t, b, c)
			link.Point("")
		})
		switchTo := func(next *testenv.SQL, prepare func()) func() {
			return func() {
				s.server.Kill()
				prepare()
				s.server = next
			}
		}
		s.injectFault(0, switchTo(b, func() { b.Promote(t) }))
		s.injectFault(0, switchTo(c, func() { c.Promote(t) }))
		s.injectFault(0, switchTo(a, a.Start))
		s.injectFault(2, switchTo(b, b.Start))
		s.injectFault(2, switchTo(a, a.Start))
	}, testenv.MariaDB, testenv.Postgres)
}

// The old primary was only cut off, so it sees no reason to skip anything.
func TestSQLFailBackToAPrimaryThatNeverStopped(t *testing.T) {
	t.Parallel()
	onSome(t, func(t *testing.T, kind testenv.Kind) {
		a := testenv.StartPrimary(t, kind)
		b := testenv.StartReplica(t, kind, a.Addr)
		s := newFaultFixture(t, a)
		s.injectFault(2, func() {
			a.AwaitReplicas(t, b)
			b.Promote(t)
			s.server = b
		})
		s.insertWorkload.unnoticedLoss = true
		s.injectFault(0, func() { s.server = a })
	}, testenv.Postgres)
}

// Each crash also loses the jump that followed the one before.
func TestSQLCrashesInARowWithoutAFlush(t *testing.T) {
	t.Parallel()
	onSome(t, func(t *testing.T, kind testenv.Kind) {
		s := newFaultFixture(t, testenv.StartSQL(t, kind, seldomFlushing[kind]...))
		flush(t, s.server)
		for round := range rounds(3, 8) {
			s.injectFault(round/2%2*2, func() {
				s.server.Kill()
				s.server.Start()
			})
		}
	}, testenv.MariaDB)
}
