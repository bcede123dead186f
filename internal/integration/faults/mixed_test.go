package faults

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/gorm-idgen/idgen/internal/testenv"
)

func TestSQLFaultsMixedAtRandom(t *testing.T) {
	t.Parallel()
	forEachSeed(t, 1, mixSQLFaults)
}

// forEachSeed runs test with fixedSeed, and with IDGEN_SEED if that is set.
func forEachSeed(t *testing.T, fixedSeed uint64, test func(*testing.T, uint64)) {
	for _, seed := range testenv.Seeds(t, fixedSeed) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			test(t, seed)
		})
	}
}

func mixSQLFaults(t *testing.T, seed uint64) {
	onSome(t, func(t *testing.T, kind testenv.Kind) {
		random := rand.New(rand.NewPCG(seed, uint64(len(kind))))
		s := newFaultFixture(t, testenv.StartSQL(t, kind, seldomFlushing[kind]...))
		var backups []testenv.Backup
		backUp := func() { backups = append(backups, s.server.Backup(t)) }
		dumps := [][]byte{s.direct().Dump(t)}
		s.injectFault(2, backUp)

		counters := []string{"cached", "ordered", "ticket:default", "sale", "invoice", "ticket:receipt", "locker"}
		faults := map[string]func(){
			"lost connections": nothing,
			"restart":          func() { s.server.Restart() },
			"crash":            func() { s.server.Kill(); s.server.Start() },
			"backup":           backUp,
			"restore":          func() { s.server.Restore(t, oneOf(random, backups)) },
			"move to a new server": func() {
				s.server.Kill()
				s.server = testenv.StartFrom(t, oneOf(random, backups))
			},
			"dump":        func() { dumps = append(dumps, s.direct().Dump(t)) },
			"load a dump": func() { s.direct().Load(t, oneOf(random, dumps)) },
			"delete a row": func() {
				exec(t, s.direct().Open(t), "DELETE FROM idgen_segments WHERE biz_type = '"+oneOf(random, counters)+"'")
			},
		}
		names := slices.Sorted(maps.Keys(faults))
		for range rounds(1, 5) {
			for _, i := range random.Perm(len(names)) {
				survivors := random.IntN(3)
				t.Logf("%s, with %d survivors", names[i], survivors)
				s.injectFault(survivors, faults[names[i]])
			}
		}
	}, testenv.MariaDB)
}

func oneOf[T any](random *rand.Rand, list []T) T { return list[random.IntN(len(list))] }
