"""A service whose tenants share one prompt. The first has a clock in it."""

from tests.support.service import Service, clock

TENANTS = ("acme", "globex", "initech")


class Tenants(Service):
    def visit(self, tenant, fault=None, turns=4, **tags):
        """One conversation. Returns what the simulator billed."""
        tags = {key: value for key, value in {"tenant": tenant, **tags}.items() if value}
        return self.run(fault=fault, conversations=1, turns=turns, tags=tags)

    def rounds(self, count, fault=clock):
        """The bill for each tenant, and for None, the untagged."""
        bills = dict.fromkeys([*TENANTS, None], 0.0)
        for number in range(count):
            for tenant in bills:
                more = tenant and {"user": f"{tenant}-{number}", "feature": ("search", "chat")[number % 2]}
                bills[tenant] += self.visit(tenant, fault if tenant == TENANTS[0] else None, **more or {})
        return bills
