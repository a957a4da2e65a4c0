package bench;

import io.fabric8.kubernetes.api.model.Namespaced;
import io.fabric8.kubernetes.client.CustomResource;
import io.fabric8.kubernetes.model.annotation.Group;
import io.fabric8.kubernetes.model.annotation.Plural;
import io.fabric8.kubernetes.model.annotation.Version;

/** Asks what the cache holds of the Pods in one namespace, or in all. */
@Group("bench.example.com")
@Version("v1")
@Plural("censuses")
public class Census extends CustomResource<Census.Spec, Census.Status> implements Namespaced {
  public record Spec(String namespace) {}

  public record Status(Long observedGeneration, int pods, int containers) {}
}
