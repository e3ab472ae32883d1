import re

from examples import tenants
from foomtime.testing import ScriptedModel, call
from tests.runtime.support import results


async def test_the_guard_and_the_audit_see_each_tenants_calls(capsys):
    def script(request):
        if request.step:
            return results(request)[0].content
        return call("refund", {"order_id": 7, "amount": re.search(r"\d+", request.prompt)[0]})

    await tenants.main(ScriptedModel(script))
    assert capsys.readouterr().out.splitlines() == [
        "Refunded $40.",
        "That is over this account's refund limit.",
        "acme refund {'order_id': 7, 'amount': 40}: done",
        "globex refund {'order_id': 7, 'amount': 900}: failed",
    ]
