package faults

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gorm-idgen/idgen/internal/testenv"
)

func TestGaleraBehindHAProxy(t *testing.T) {
	t.Parallel()
	nodes := testenv.StartGalera(t, 3)
	balancer := testenv.StartHAProxy(t, nodes...)
	d := nodes[0].NewDatabase(t)
	nodes[0].AwaitReplicas(t, nodes[1:]...)
	db := d.At(balancer.Addr).Open(t)

	t.Run("a change of node costs nothing", func(t *testing.T) {
		s := newInsertWorkload(t, db)
		for range rounds(9, 60) {
			s.retire(1)
			s.join(1)
			s.progress()
			run(t, db, "snowflake", 1)
		}
		const oneJump = 1 << 20
		require.Less(t, number(t, db, "SELECT max_id FROM idgen_segments WHERE biz_type = 'sale'"), int64(len(nodes)*oneJump+100000))
	})

	t.Run("a node leaves and joins under load", func(t *testing.T) {
		c := newSQLWorkload(t, db)
		c.join(2)
		c.progress()
		c.requireNoFailure()
		for _, change := range []func(){nodes[2].Stop, nodes[2].Start} { // each changes auto_increment_increment
			change()
			c.retire(2)
			c.join(2)
			c.progress()
		}
	})
}
