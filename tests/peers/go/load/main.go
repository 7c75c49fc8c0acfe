// Command load makes the kinds of load that wrk cannot, and prints a count of calls and the seconds
// that they took.
//
// Usage:
//
//	load register SERVER NAMESPACE SERVICES INSTANCES_EACH   durable registrations over gRPC
//	load get tcp|unix ADDRESS PATH SECONDS                   keep-alive HTTP requests
package main

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/polarismesh/specification/source/go/api/v1/model"
	naming "github.com/polarismesh/specification/source/go/api/v1/service_manage"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/protobuf/types/known/wrapperspb"
)

const (
	registerCallers = 64
	getCallers      = 32
)

func main() {
	var calls int
	start := time.Now()
	switch args := os.Args[1:]; {
	case len(args) == 5 && args[0] == "register":
		calls = register(args[1], args[2], must(strconv.Atoi(args[3])), must(strconv.Atoi(args[4])))
	case len(args) == 5 && args[0] == "get":
		calls = get(args[1], args[2], args[3], start.Add(must(time.ParseDuration(args[4]+"s"))))
	default:
		log.Fatal("usage: load register SERVER NAMESPACE SERVICES EACH | load get NETWORK ADDRESS PATH SECONDS")
	}
	fmt.Println(calls, time.Since(start).Seconds())
}

// register fills the services s0, s1, ... with instances that have no health check.
func register(server, namespace string, services, each int) int {
	var next atomic.Int64
	together(registerCallers, func() {
		connection := must(grpc.Dial(server, grpc.WithTransportCredentials(insecure.NewCredentials())))
		defer connection.Close()
		client := naming.NewPolarisGRPCClient(connection)
		for n := int(next.Add(1)) - 1; n < services*each; n = int(next.Add(1)) - 1 {
			reply := must(client.RegisterInstance(context.Background(), instance(namespace, n/each, n%each)))
			if reply.GetCode().GetValue() != uint32(model.Code_ExecuteSuccess) {
				log.Fatalf("registration %d: %v", n, reply)
			}
		}
	})
	return services * each
}

func instance(namespace string, service, n int) *naming.Instance {
	text := wrapperspb.String
	return &naming.Instance{
		Namespace: text(namespace),
		Service:   text(fmt.Sprintf("s%d", service)),
		Host:      text(fmt.Sprintf("127.0.%d.%d", n/50000, 1+n%250)),
		Port:      wrapperspb.UInt32(uint32(9000 + n%50000/250)),
		Metadata:  map[string]string{"env": "prod", "group": fmt.Sprintf("g%d", n%10)},
		Location:  &model.Location{Region: text("north"), Zone: text("north-1"), Campus: text("north-1a")},
	}
}

func get(network, address, path string, end time.Time) int {
	var calls atomic.Int64
	request := []byte("GET " + path + " HTTP/1.1\r\nHost: localhost\r\n\r\n")
	together(getCallers, func() {
		connection := must(net.Dial(network, address))
		defer connection.Close()
		for reader := bufio.NewReader(connection); time.Now().Before(end); calls.Add(1) {
			must(connection.Write(request))
			response := must(http.ReadResponse(reader, nil))
			must(io.Copy(io.Discard, response.Body))
			if response.StatusCode != http.StatusOK {
				log.Fatalf("%s: %s", path, response.Status)
			}
		}
	})
	return int(calls.Load())
}

func together(callers int, work func()) {
	var group sync.WaitGroup
	for range callers {
		group.Add(1)
		go func() {
			defer group.Done()
			work()
		}()
	}
	group.Wait()
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}
