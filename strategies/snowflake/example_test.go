package snowflake_test

import (
	"fmt"
	"time"

	"github.com/gorm-idgen/idgen"
	"github.com/gorm-idgen/idgen/internal/example"
	"github.com/gorm-idgen/idgen/strategies/snowflake"
)

// Workers 0 to 511 are left to services that have fixed numbers.
func ExampleConfig() {
	flakes := snowflake.Config{FirstWorker: 512, Workers: 512}.New(example.DB())
	ids := idgen.New(flakes)
	defer ids.Close()

	key := example.Draw(ids, "snowflake", 1)[0]
	fmt.Println("worker", example.Must(flakes.Decode(key)).Worker)
	// Output: worker 512
}

func ExampleStrategy_Decode() {
	parts := example.Must(snowflake.New(example.DB()).Decode(397177101746204714))
	fmt.Println(parts.Time, parts.Worker, parts.Sequence)
	// Output: 2027-01-01 00:00:00.25 +0000 UTC 7 42
}

func ExampleStrategy_LowestKey() {
	flakes := snowflake.New(example.DB())
	day := time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC)
	fmt.Println("id >=", flakes.LowestKey(day), "AND id <", flakes.LowestKey(day.AddDate(0, 0, 1)))
	// Output: id >= 397177100697600000 AND id < 397539488563200000
}
