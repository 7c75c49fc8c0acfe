// Command sdk puts polaris-go behind net/http, as an application without an agent would use it.
//
// Usage: sdk LISTEN NAMING_SERVER CONFIG_SERVER
//
// The SDK keeps its default settings, but opens no port of its own. Its logs and cache go to the
// working directory.
package main

import (
	"encoding/json"
	"log"
	"net/http"
	"os"
	"sync"

	polaris "github.com/polarismesh/polaris-go"
	"github.com/polarismesh/polaris-go/pkg/config"
)

type peer struct {
	provider polaris.ProviderAPI
	consumer polaris.ConsumerAPI
	limits   polaris.LimitAPI
	configs  polaris.ConfigAPI

	mutex   sync.Mutex
	changes map[string][]string // by config file: each content that its listener heard
}

func main() {
	if len(os.Args) != 4 {
		log.Fatal("usage: sdk LISTEN NAMING_SERVER CONFIG_SERVER")
	}
	settings := config.NewDefaultConfiguration([]string{os.Args[2]})
	settings.GetConfigFile().GetConfigConnectorConfig().SetAddresses([]string{os.Args[3]})
	settings.GetGlobal().GetStatReporter().SetEnable(false)
	context, err := polaris.NewSDKContextByConfig(settings)
	if err != nil {
		log.Fatal(err)
	}
	p := &peer{
		provider: polaris.NewProviderAPIByContext(context),
		consumer: polaris.NewConsumerAPIByContext(context),
		limits:   polaris.NewLimitAPIByContext(context),
		configs:  polaris.NewConfigAPIByContext(context),
		changes:  map[string][]string{},
	}
	serve("/register", p.register)
	serve("/deregister", p.deregister)
	serve("/pick", p.pick)
	serve("/time-picks", p.timePicks)
	serve("/instances", p.instances)
	serve("/quota", p.quota)
	serve("/config", p.config)
	http.HandleFunc("/watch", p.watch)
	log.Fatal(http.ListenAndServe(os.Args[1], nil))
}

// serve answers with the JSON of what call returns, or with 502 and the SDK's error.
func serve(path string, call func(*http.Request) (any, error)) {
	http.HandleFunc(path, func(w http.ResponseWriter, r *http.Request) {
		answer, err := call(r)
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadGateway)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(answer) // Fails only when the caller has left.
	})
}
