package redisid_test

import (
	"context"
	"fmt"
	"time"

	"github.com/gorm-idgen/idgen"
	"github.com/gorm-idgen/idgen/internal/example"
	"github.com/gorm-idgen/idgen/strategies/redisid"
)

func ExampleNew() {
	ids := idgen.New(redisid.New(example.Redis()))
	defer ids.Close()
	keys := example.Draw(ids, "redis,prefix=order", 2)
	fmt.Println(keys[0] < keys[1])
	// Output: true
}

// An existing counter is continued. With step, it is reserved in blocks.
func ExampleNew_counter() {
	rdb := example.Redis()
	example.Must(rdb.Set(context.Background(), "icr:order", 0, 0).Result())
	ids := idgen.New(redisid.New(rdb))
	defer ids.Close()

	fmt.Println(example.Draw(ids, "redis,prefix=order,mode=counter", 3))
	fmt.Println(example.Draw(ids, "redis,prefix=order,mode=counter,step=1000", 3))
	fmt.Println(rdb.Get(context.Background(), "icr:order").Val())
	// Output:
	// [1 2 3]
	// [4 5 6]
	// 1003
}

// These settings share a daily counter with services that use the Java recipe.
func ExampleConfig_incr() {
	keys := redisid.Config{
		Epoch:    time.Unix(1659312000, 0),
		Zone:     time.FixedZone("CST", 8*60*60),
		DailyKey: "id:<prefix>:<yyyy:MM:dd>",
	}.New(example.Redis())
	ids := idgen.New(keys)
	defer ids.Close()

	key := example.Draw(ids, "redis,prefix=order,mode=incr", 1)[0]
	fmt.Println("sequence", example.Must(keys.Decode(key)).Sequence)
	// Output: sequence 1
}

// Independent servers take turns, each in its own class of keys.
func ExampleNew_primaries() {
	ids := idgen.New(redisid.New(example.Redis(), example.Redis(), example.Redis()))
	defer ids.Close()
	for _, key := range example.Draw(ids, "redis,prefix=order", 4) {
		fmt.Print(key%3, " ")
	}
	// Output: 1 2 0 1
}

// On a Cluster of three masters with even slots, these tags put a primary on each.
func ExampleConfig_hashTags() {
	ids := idgen.New(redisid.Config{HashTags: []string{"a", "b", "c"}}.New(example.Redis()))
	defer ids.Close()
	for _, key := range example.Draw(ids, "redis,prefix=order", 4) {
		fmt.Print(key%3, " ")
	}
	// Output: 1 2 0 1
}

func ExampleStrategy_CountDay() {
	ctx, rdb := context.Background(), example.Redis()
	example.Must(rdb.MSet(ctx, "icr:order2027:01:01", 5, "icr:order2027:01:02", 20, "icr:order2027:02:01", 100).Result())

	keys := redisid.New(rdb)
	fmt.Println(example.Must(keys.CountDay(ctx, "order", 2027, time.January, 2)))
	fmt.Println(example.Must(keys.CountMonth(ctx, "order", 2027, time.January)))
	fmt.Println(example.Must(keys.CountYear(ctx, "order", 2027)))
	// Output:
	// 20
	// 25
	// 125
}

func ExampleStrategy_Decode() {
	parts := example.Must(redisid.New(example.Redis()).Decode(94694400<<32 | 1<<31 | 42))
	fmt.Println(parts.Time, parts.Sequence)
	// Output: 2027-01-01 00:00:00 +0000 UTC 2147483690
}

func ExampleStrategy_LowestKey() {
	keys := redisid.Config{Zone: time.FixedZone("CET", 60*60)}.New(example.Redis())
	day := time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC)
	fmt.Println(keys.LowestKey(day)>>32, keys.LowestIncrKey(day)>>32)
	// Output: 94694400 94698000
}
